/* The text report: the opening lines of the summary, the sections, and the closing lines. For a screen, it
 * shares the lines out among the sections, and says what it folded. */
#include "common/name.h"
#include "profiler/report/accounts.h"
#include "profiler/report/formats/series.h"
#include "profiler/report/sections.h"
#include "profiler/report/summary.h"
#include <stdlib.h>
#include <string.h>

enum { MARGIN = 9, FILE_WIDTH = 110, SECTION_LINES = 2, FOOTER_LINES = 3, DETAILED_ROOM = 64 };

struct page {
    FILE *out; /* NULL while lines are only counted */
    const struct report_settings *settings;
    const struct profile *profile;
    struct summary summary;
    struct listing listings[SECTIONS_MOST];
    size_t shown[SECTIONS_MOST];
    int lines;
    bool without_bars, folded, estimates, upper_bounds, lower_bounds, unknowns, out_of_memory;
};

static const char *const BOLD = "1", *const DIM = "2", *const RED = "1;31", *const YELLOW = "1;33";

static void put_styled(const struct page *page, const char *style, const char *text, size_t size)
{
    if (style && page->settings->color)
        fprintf(page->out, "\033[%sm%.*s\033[0m", style, (int)size, text);
    else
        fwrite(text, 1, size, page->out);
}

/* A paragraph that hangs from a title in the margin. */
static void put_paragraph(struct page *page, const char *title, const char *title_style, const char *text,
                          const char *style, int hang)
{
    int width = page->settings->width ? page->settings->width : FILE_WIDTH, margin = title ? MARGIN : 0;
    for (int line = 0; *text; line++, page->lines++) {
        int indent = margin + (line ? hang : 0);
        size_t length = page->settings->width || hang
                            ? text_line_length(text, (size_t)MAX(width - indent, 10))
                            : strlen(text);
        if (page->out) {
            size_t used = title && !line ? strlen(title) : 0;
            if (used)
                put_styled(page, title_style, title, used);
            fprintf(page->out, "%*s", indent - (int)used, "");
            put_styled(page, style, text, length);
            fputc('\n', page->out);
        }
        text += length + strspn(text + length, " ");
    }
}

static void put_gap(struct page *page)
{
    if (page->out)
        fputc('\n', page->out);
    page->lines++;
}

/* Absolute paths lose their folders, from the left, before anything is cut. */
static void fit_command(char *text, int room)
{
    for (char *word = text; *word && text_width(text) > room; word += strspn(word, " ")) {
        char *slash = *word == '/' ? memrchr(word, '/', strcspn(word, " ")) : NULL;
        if (slash && slash[1] && slash[1] != ' ')
            memmove(word, slash + 1, strlen(slash + 1) + 1);
        word += strcspn(word, " ");
    }
    text_cut(text, room);
}

static void put_topic(struct page *page, enum topic topic)
{
    static const size_t on_screen[TOPIC_COUNT] = {
        [TOPIC_WAITING] = 9, [TOPIC_MEMORY] = 2, [TOPIC_HANDLES] = 3, [TOPIC_ERRORS] = 4, [TOPIC_NOTES] = 8};
    const char *style = topic == TOPIC_ERRORS || topic == TOPIC_FAILURE                              ? RED
                        : (topic >= TOPIC_WARNING && topic <= TOPIC_CHANGE) || topic == TOPIC_ADVICE ? YELLOW
                                                                                                     : BOLD;
    size_t count = 0, most = page->settings->height && on_screen[topic] ? on_screen[topic] : SIZE_MAX;
    for (size_t i = 0; i < page->summary.count; i++) {
        char *text = page->summary.lines[i].text;
        if (page->summary.lines[i].topic != topic || count++ >= most)
            continue;
        if (topic == TOPIC_COMMAND && page->settings->height && page->settings->width)
            fit_command(text, MAX(page->settings->width - MARGIN, 10));
        if (topic == TOPIC_ADVICE && count == 1)
            put_gap(page);
        put_paragraph(page, count > 1 ? "" : topic_titles[topic], style, text,
                      topic == TOPIC_COMMAND ? BOLD : NULL, topic == TOPIC_ADVICE ? 2 : 0);
    }
    if (count > most) {
        char rest[48];
        snprintf(rest, sizeof rest, "(%s more)", text_count(count - most).text);
        put_paragraph(page, "", NULL, rest, DIM, 0);
        page->folded = true;
    }
}

static void put_opening(struct page *page)
{
    for (enum topic topic = 0; topic < TOPIC_RANKS; topic++)
        put_topic(page, topic);
    if (!page->without_bars)
        page->out_of_memory |=
            !series_put_bars(page->out, page->profile, page->settings, MARGIN, &page->lines);
}

static void put_closing(struct page *page)
{
    for (size_t i = 0; i < page->summary.count; i++) {
        if (page->summary.lines[i].topic >= TOPIC_RANKS && page->summary.lines[i].topic < TOPIC_ADVICE) {
            put_gap(page);
            break;
        }
    }
    for (enum topic topic = TOPIC_RANKS; topic < TOPIC_COUNT; topic++)
        put_topic(page, topic);
}

/* On a screen, a library call shows only its two largest kernels, so that other calls get their turn. */
static void thin_out(struct page *page, struct listing *listing)
{
    size_t kept = 0, nested = 0;
    for (size_t i = 0; i < listing->count; i++) {
        nested = listing->entries[i].nested ? nested + 1 : 0;
        if (nested <= 2)
            listing->entries[kept++] = listing->entries[i];
    }
    page->folded |= kept < listing->count;
    listing->count = kept;
}

static int lines_for(const struct listing *listing, size_t shown)
{
    return shown ? SECTION_LINES + (int)shown + (shown < listing->count) : 0;
}

/* Shows that many entries of a section if they are forced, or fit in the lines that are left. */
static void grow(struct page *page, size_t section, size_t shown, bool forced)
{
    const struct listing *listing = &page->listings[section];
    shown = shown + 1 >= listing->count ? listing->count : shown; /* one entry is no longer than "1 more" */
    int added = lines_for(listing, shown) - lines_for(listing, page->shown[section]);
    if (shown > page->shown[section] && (forced || page->lines + added <= page->settings->height)) {
        page->shown[section] = shown;
        page->lines += added;
    }
}

/* Starts anew, with the least entries of the lines, and then of the other main sections in turns. The top
 * line and the top kernel are there in any case. Returns whether each has two, or all that it has. */
static bool start_sharing(struct page *page, int footer_lines)
{
    enum { LINES, KERNELS };
    memset(page->shown, 0, sizeof page->shown);
    page->lines = footer_lines;
    put_opening(page);
    put_closing(page);
    for (size_t i = 0; sections[i].id; i++)
        thin_out(page, &page->listings[i]);
    grow(page, LINES, 1, true);
    grow(page, KERNELS, 1, true);
    grow(page, LINES, (size_t)sections[LINES].least, false);
    for (int shown = 1; shown < page->settings->height; shown++)
        for (size_t i = 0; sections[i].id; i++)
            if (shown <= sections[i].least)
                grow(page, i, (size_t)shown, false);
    for (size_t i = 0; sections[i].id; i++)
        if (sections[i].least && page->shown[i] < MIN(page->listings[i].count, 2))
            return false;
    return true;
}

/* The bars give way to the main sections. Then come the entries that hold 3% of their section's time, the
 * optional sections, and whatever else fits. */
static void share_lines(struct page *page, int footer_lines)
{
    if (!start_sharing(page, footer_lines)) {
        page->without_bars = true;
        start_sharing(page, footer_lines);
    }
    for (size_t i = 0; sections[i].id; i++) {
        const struct listing *listing = &page->listings[i];
        struct entry all;
        listing_fold(listing, 0, &all);
        for (size_t n = page->shown[i]; n && n < MIN(listing->count, (size_t)sections[i].most); n++)
            if (listing->entries[n].time.total > 0.03 * all.time.total)
                grow(page, i, n + 1, false);
    }
    for (size_t i = 0; sections[i].id; i++)
        if (!sections[i].least)
            grow(page, i, 2, false);
    for (int shown = 1; shown < page->settings->height; shown++)
        for (size_t i = 0; sections[i].id; i++)
            if (page->shown[i] && shown <= sections[i].most)
                grow(page, i, (size_t)shown, false);
}

/* The footer explains only the marks that were used. */
static void note_mark(struct page *page, const char *figure)
{
    page->estimates |= *figure == '~';
    page->upper_bounds |= *figure == '<' && strchr(figure, ' '); /* not "<0.1%" */
    page->lower_bounds |= *figure == '>';
    page->unknowns |= *figure == '?';
}

static void add_cells(struct page *page, struct table *table, const struct listing *listing,
                      const struct entry *entry)
{
    for (const struct column *const *column = listing->section->columns; *column; column++) {
        struct cell cell = listing_cell(listing, *column, entry);
        note_mark(page, cell.shown.text);
        table_text(table, cell.shown.text);
    }
}

/* A stack's innermost frames and a call's sizes come first. */
static void fit_plain(char **cells, size_t count, size_t stride, int room)
{
    for (size_t i = 0; room && i < count; i++)
        text_cut_end(cells[i * stride], room);
}

static bool put_section(struct page *page, const struct listing *listing, size_t shown)
{
    const struct section *section = listing->section;
    struct table_column columns[TABLE_MAX_COLUMNS + 1] = {0};
    size_t count = 0;
    for (; section->columns[count]; count++)
        columns[count] = section->columns[count]->look;
    columns[count].title = section->name_title;
    struct table table = {columns,
                          page->settings->width,
                          page->settings->color,
                          section->symbols ? name_fit : fit_plain,
                          section->title,
                          listing->entries->detail ? DETAILED_ROOM : 0};
    for (size_t i = 0; i < shown; i++) {
        char *label = listing_label(&listing->entries[i]);
        add_cells(page, &table, listing, &listing->entries[i]);
        table_text(&table, label ? label : "");
        table.out_of_memory |= !label;
        free(label);
    }
    struct entry rest;
    size_t folded = listing_fold(listing, shown, &rest);
    if (folded) {
        add_cells(page, &table, listing, &rest);
        table_cell(&table, "(%s more)", text_count(folded).text);
    }
    put_gap(page);
    page->folded |= shown < listing->count;
    return table_print(&table, page->out);
}

static void put_footer(struct page *page)
{
    char text[256 + SECTIONS_MOST * sizeof(struct text)] = "", *end = text;
    if (page->estimates)
        end = stpcpy(end, "~ estimated. ");
    if (page->upper_bounds)
        end = stpcpy(end, "< at most (includes waiting). ");
    if (page->lower_bounds)
        end = stpcpy(end, "> at least. ");
    if (page->unknowns)
        end = stpcpy(end, "? includes waiting, and leaves out untimed work. ");
    const char *separator = "Not shown: ";
    for (size_t i = 0; sections[i].id; i++) {
        if (page->listings[i].count && !page->shown[i]) {
            end = stpcpy(stpcpy(end, separator), sections[i].id);
            separator = ", ";
        }
    }
    end = stpcpy(end, *separator == ',' ? ". " : "");
    if (page->settings->height && (page->folded || *separator == ','))
        end = stpcpy(end, "GPUSHIM_OUTPUT=FILE or -o FILE gets it all. ");
    if (end > text) {
        end[-1] = '\0';
        put_gap(page);
        put_paragraph(page, NULL, NULL, text, DIM, 0);
    }
}

static bool put_page(struct page *page, FILE *out, const struct totals *totals)
{
    bool done = true;
    page->out = out;
    page->estimates = totals->books.accounts;
    page->upper_bounds = !totals->books.accounts && totals_overlap(totals, page->profile) > 1;
    page->lower_bounds = page->unknowns = false;
    if (!totals->books.accounts)
        note_mark(page, totals_time(&totals->gpu).text);
    if (totals->books.work > 0)
        note_mark(page, totals_marked(accounts_work_mark(totals), totals->books.work).text);
    note_mark(page, totals_time(&totals->host).text);
    put_opening(page);
    for (size_t i = 0; sections[i].id; i++)
        done &= !page->shown[i] || put_section(page, &page->listings[i], page->shown[i]);
    put_closing(page);
    page->lines = 0;
    put_footer(page);
    return done;
}

/* The footer's length is known only once the rest is, so one that is longer than was thought takes another
 * try. */
static bool put_screen(struct page *page, FILE *out, const struct totals *totals)
{
    bool done = true;
    char *text = NULL;
    size_t size = 0;
    for (int footer_lines = FOOTER_LINES; done; footer_lines = page->lines) {
        free(text);
        text = NULL;
        page->out = NULL;
        share_lines(page, footer_lines);
        FILE *draft = open_memstream(&text, &size);
        done = draft && put_page(page, draft, totals);
        done &= draft && !fclose(draft);
        if (page->lines <= footer_lines)
            break;
    }
    if (done)
        fwrite(text, 1, size, out);
    free(text);
    return done;
}

bool text_write(FILE *out, struct profile *profile, const struct report_settings *settings)
{
    struct totals totals = totals_of(profile);
    struct page page = {.settings = settings, .profile = profile};
    bool done = summary_make(&page.summary, profile, &totals, !settings->filtered);
    for (size_t i = 0; sections[i].id; i++) {
        done &= listing_make(&page.listings[i], &sections[i], profile, &totals, settings->sort);
        page.shown[i] = MIN(page.listings[i].count, settings->limit ? settings->limit : SIZE_MAX);
    }
    done = done && (settings->height && !settings->limit ? put_screen : put_page)(&page, out, &totals);
    for (size_t i = 0; sections[i].id; i++)
        listing_free(&page.listings[i]);
    summary_free(&page.summary);
    return done && !page.out_of_memory;
}
