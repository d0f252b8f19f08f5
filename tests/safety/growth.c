/* `growth CALLS...`: prints the resident kilobytes on reaching each number of calls. Half of them are
 * launches. */
#include "cases.h"

int main(int argc, char **argv)
{
    static const char *const names[] = {"short", "middling", "long"};
    unsigned long calls = 0, kilobytes = 0;
    for (int i = 1, device; i < argc; i++) {
        for (unsigned long goal = strtoul(argv[i], NULL, 10); calls < goal; calls += 2) {
            MUST(launch_on(NULL, names[calls % 3], (1000 + calls % 997) << 2 * (calls % 3)));
            MUST(calls % 1000 ? cudaGetDevice(&device) : cudaDeviceSynchronize());
        }
        FILE *totals = fopen("/proc/self/smaps_rollup", "re");
        for (char line[256]; fgets(line, sizeof line, totals);)
            kilobytes = strncmp(line, "Rss:", 4) ? kilobytes : strtoul(line + 4, NULL, 10);
        fclose(totals);
        printf("%lu\n", kilobytes);
    }
    return 0;
}
