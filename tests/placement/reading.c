/* Times what placement adds by reading a command: its ancestry, signs and history, on four GPUs. Usage:
 * reading [COMMAND...]. Each round is a new process, so nothing is warm but the kernel's file cache. Exits 1
 * if a median is above 2 ms. */
#include "common/clock.h"
#include "machines.h"
#include "selector/sources.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 101, TARGET_US = 2000 };

static int compare(const void *one, const void *other)
{
    return *(const int *)one - *(const int *)other;
}

static bool measure(const char *name, char *const *argv)
{
    static char words[COMMAND_MOST_BYTES];
    int *us = mmap(NULL, ROUNDS * sizeof *us, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const struct machine *machine = MACHINE(H100, H100, H100, H100);
    struct command command = command_copy(argv, words);
    for (int round = 0; round < ROUNDS; round++) {
        if (fork()) {
            wait(NULL);
            continue;
        }
        struct request request = {options_get(), .ranks = 1};
        struct origin origin;
        uint64_t began = clock_ns();
        origin_note(&origin, &command);
        struct ancestry ancestry = ancestry_read(&origin, 1);
        sources_gather(machine, &origin, &ancestry, &request);
        us[round] = (int)((clock_ns() - began) / NS_PER_US);
        _exit(0);
    }
    qsort(us, ROUNDS, sizeof *us, compare);
    printf("%-52s %5d us\n", name, us[ROUNDS / 2]);
    return us[ROUNDS / 2] <= TARGET_US;
}

static bool measure_file(const char *name, char *path, const char *start, const char *line, size_t size)
{
    FILE *file = fopen(path, "we");
    for (fputs(start, file); (size_t)ftell(file) < size;)
        fputs(line, file);
    fclose(file);
    bool met = measure(name, (char *[]){"python", "-m", "tool", path, "--seed", "1", NULL});
    unlink(path);
    return met;
}

int main(int argc, char **argv)
{
    static const char code[] = "for batch, label in loader:  # one step of training\n"
                               "    loss = criterion(model(batch.to(device)), label, reduction=\"mean\")\n"
                               "    optimizer.zero_grad(), loss.backward(), optimizer.step()\n";
    if (argc > 1)
        return !measure(argv[1], argv + 1);
    bool met = measure("A compiled program", (char *[]){"./solver", "input", NULL});
    met &= measure_file("A script of 20 KiB", "reading.py", "", code, 20 << 10);
    met &= measure_file("The longest script that is read", "reading.py", "", code, 127 << 10);
    met &= measure_file("The same, with nothing but devices", "reading.py", "", "set_device(i); i = gpu\n",
                        127 << 10);
    met &= measure_file("A notebook of 1 MiB, mostly pictures", "reading.ipynb",
                        "{\"source\": [\"cuda\"], \"png\": \"", "iVBORw0KGgoAAAANSUhEUg", 1023 << 10);
    return !met;
}
