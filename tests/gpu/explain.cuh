// What the programs of check_explain.py share. Each prints lines of a key and a number, with a tab between.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <map>
#include <string>

static std::map<std::string, long> counts;

static void note_call(const char *name, int status)
{
    counts[name]++;
    if (status) {
        fprintf(stderr, "%s failed with %d\n", name, status);
        exit(1);
    }
}

#define CALL(function, ...) note_call(#function, (int)function(__VA_ARGS__))

static void say(const std::string &key, double value)
{
    printf("%s\t%.17g\n", key.c_str(), value);
}

// The median of ten batches.
template <typename Action> static double nanoseconds_each(int times, Action action)
{
    double means[10];
    for (double &mean : means) {
        auto began = std::chrono::steady_clock::now();
        for (int i = 0; i < times / 10; i++)
            action();
        std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - began;
        mean = taken.count() / (times / 10);
    }
    std::sort(means, means + 10);
    return (means[4] + means[5]) / 2;
}
