#include "selector/signs/references.h"

#include "common/options.h"
#include "selector/signs/arguments.h"
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ENDINGS ".yaml", ".yml", ".json", ".toml"
#define ENDS " \t\r\n\"'=,:;()"

struct reader {
    struct texts *texts;
    struct evidence *evidence;
    struct signs *signs;
    int functions;
    char beside[PATH_MAX]; /* the folder of the text that is being followed */
};

struct name {
    char text[NAME_MAX + 1];
};

static struct name name_at(const char *at)
{
    struct name name = {""};
    for (size_t i = 0; i < NAME_MAX && !strchr(ENDS, at[i]); i++)
        name.text[i] = at[i];
    return name;
}

static void follow(struct reader *reader, const struct evidence_text *text)
{
    const char *slash = strrchr(text->path, '/');
    snprintf(reader->beside, sizeof reader->beside, "%.*s", slash ? (int)(slash - text->path) : -1,
             slash ? text->path : options_first_folder());
}

static bool may_look(const struct reader *reader)
{
    return reader->texts->looks < TEXTS_MOST_LOOKS;
}

/* From the folder that the program started in, or else from that of the text that names it. */
static bool read_settings(struct reader *reader, const char *inside, const char *name,
                          const char *const *tails)
{
    char path[PATH_MAX];
    const char *first = options_first_folder();
    snprintf(path, sizeof path, "%s%s%s", inside, *inside ? "/" : "", name);
    return texts_read_file(reader->texts, first, path, tails, FILE_SETTINGS, reader->evidence,
                           reader->signs) ||
           (strcmp(first, reader->beside) != 0 &&
            texts_read_file(reader->texts, reader->beside, path, tails, FILE_SETTINGS, reader->evidence,
                            reader->signs));
}

/* As in open("c.yml"), or --config=a.yml,b.yml. */
static void read_by_ending(struct reader *reader, const char *text)
{
    for (const char *const *ending = ANY_OF(ENDINGS, ".ini", ".cfg", ".env"); *ending; ending++) {
        for (const char *at = text; may_look(reader) && (at = strstr(at, *ending));) {
            const char *start = at;
            at += strlen(*ending);
            if (!strchr(" \r\n\"',", *at))
                continue;
            while (start > text && at - start < NAME_MAX && !strchr(ENDS, start[-1]))
                start--;
            read_settings(reader, "", name_at(start + (*start == '-' ? 2 : 0)).text, ANY_OF("")); /* -cFILE */
        }
    }
}

/* The string that code gives to a keyword, as in config_path="conf". */
static struct name keyword_of(const char *code, const char *keyword)
{
    const char *at = strstr(code, keyword);
    return name_at(at ? at + strlen(keyword) + strspn(at + strlen(keyword), " =\"'") : "");
}

static void read_group(struct reader *reader, const char *folder, const char *group, const char *choice)
{
    char inside[2 * sizeof(struct name)];
    snprintf(inside, sizeof inside, "%s/%s", *folder ? folder : ".", name_at(group + (*group == '+')).text);
    read_settings(reader, inside, name_at(choice).text, ANY_OF(".yaml", ""));
}

/* Its main file, and the file of each group that the arguments (`trainer=big`) or that file (`- trainer:
 * big`) pick. */
static void read_hydra(struct reader *reader, const char *code, const char *arguments)
{
    struct name folder = keyword_of(code, "config_path");
    int before = reader->evidence->count;
    read_settings(reader, folder.text, keyword_of(code, "config_name").text, ANY_OF(".yaml", ""));
    const char *at = reader->evidence->count > before ? reader->evidence->texts[before].text : "";
    for (struct argument argument = {0}; may_look(reader) && arguments_next(&arguments, &argument);)
        if (argument.option && *argument.option != '-')
            read_group(reader, folder.text, argument.option, argument.value);
    while (may_look(reader) && (at = strstr(at, "- "))) {
        at += 2;
        const char *end = at + strlen(name_at(at).text);
        if (!strncmp(end, ": ", 2))
            read_group(reader, folder.text, at, end + 2);
    }
}

/* Settings by a name without an ending, as in `--config big`. */
static void read_by_name(struct reader *reader, const char *arguments)
{
    for (struct argument argument = {0}; may_look(reader) && arguments_next(&arguments, &argument);) {
        struct name option = name_at(argument.option ?: ""), value = name_at(argument.value);
        bool bare = !strchr(value.text, '.') && (strstr(option.text, "conf") || strstr(option.text, "cfg"));
        for (const char *const *inside = ANY_OF("", "configs", "config", "conf"); bare && *inside; inside++)
            bare = !read_settings(reader, *inside, value.text, ANY_OF(ENDINGS));
    }
}

/* A shared module may have a way of choosing that this script never calls. */
static void blank_unused_functions(struct reader *reader, char *module, const char *code)
{
    enum { MOST_FUNCTIONS = 64 };
    for (char *at = module; (at = strstr(at, "def ")) && reader->functions < MOST_FUNCTIONS; at++) {
        if (at > module && at[-1] != '\n')
            continue;
        reader->functions++;
        struct name name = name_at(at + strlen("def "));
        if (strstr(code, name.text) || strstr(strstr(module, name.text) + 1, name.text))
            continue;
        char *line = at;
        do {
            size_t length = strcspn(line, "\n");
            memset(line, ' ', length);
            line += length + (line[length] != '\0');
        } while (*line && strchr(" \t\r\n)", *line));
    }
}

static void read_module(struct reader *reader, const char *code, const char *name)
{
    struct evidence *evidence = reader->evidence;
    int before = evidence->count;
    texts_read_module(reader->texts, reader->beside, name + strspn(name, "."), FILE_IMPORTED, evidence,
                      reader->signs);
    if (evidence->count > before) {
        evidence->texts[before].imported = true;
        blank_unused_functions(reader, (char *)evidence->texts[before].text, code);
    }
}

/* Spares a look for each name that is imported from an installed package. */
static bool is_own_package(struct reader *reader, const char *name)
{
    char path[PATH_MAX];
    reader->texts->looks++;
    return snprintf(path, sizeof path, "%s/%.*s", reader->beside, (int)strcspn(name, "."), name) < PATH_MAX &&
           !access(path, F_OK);
}

/* The user's own modules, which lie beside the script. Installed ones serve every program alike. */
static void read_imports(struct reader *reader, const char *code)
{
    for (const char *at = code; at && may_look(reader); at = strchr(at, '\n')) {
        char package[NAME_MAX + 1] = "", module[2 * sizeof package];
        at += strspn(at, " \t\r\n");
        if (!strncmp(at, "from ", strlen("from "))) {
            at += strlen("from ");
            at += snprintf(package, sizeof package, "%s", name_at(at).text);
            at += strspn(at, " ");
            read_module(reader, code, package);
        }
        if (strncmp(at, "import ", strlen("import ")) != 0 || (*package && !is_own_package(reader, package)))
            continue;
        at += strlen("import");
        do {
            at += strspn(at, ", ");
            struct name name = name_at(at);
            snprintf(module, sizeof module, "%s.%s", package, name.text);
            if (*name.text >= 'a') /* what has a capital is a class or a constant */
                read_module(reader, code, module);
            at += strlen(name.text);
        } while (*at == ',' && may_look(reader));
    }
}

void references_read(struct texts *texts, struct evidence *evidence, struct signs *signs)
{
    struct reader reader = {texts, evidence, signs};
    const struct evidence_text *code = &(struct evidence_text){.path = "", .text = ""};
    const char *arguments = "";
    for (int i = evidence->count; i--;) {
        code = evidence->texts[i].kind == TEXT_CODE ? &evidence->texts[i] : code;
        arguments = evidence->texts[i].kind == TEXT_ARGUMENTS ? evidence->texts[i].text : arguments;
    }
    follow(&reader, code);
    texts_read_file(texts, "", "/dev/stdin", ANY_OF(""), FILE_OTHER, evidence, signs);
    for (char *const *variable = evidence->variables; variable && *variable; variable++)
        if (memmem(*variable, strcspn(*variable, "="), "CONF", 4) ||
            memmem(*variable, strcspn(*variable, "="), "CFG", 3))
            read_by_ending(&reader, *variable);
    if (strstr(code->text, "dotenv"))
        read_settings(&reader, "", ".env", ANY_OF(""));
    if (strstr(code->text, "hydra.main("))
        read_hydra(&reader, code->text, arguments);
    read_by_name(&reader, arguments);
    for (int i = 0; i < evidence->count; i++) { /* the count grows, with settings that include others */
        follow(&reader, &evidence->texts[i]);
        read_by_ending(&reader, evidence->texts[i].text);
    }
    for (int i = 0; i < evidence->count; i++) {
        follow(&reader, &evidence->texts[i]);
        if (evidence->texts[i].kind == TEXT_CODE && !evidence->texts[i].imported)
            read_imports(&reader, evidence->texts[i].text);
    }
}
