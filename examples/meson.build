# Built against the simulated libraries. ./quickstart builds it against the real ones where there is a GPU.
example = executable('power_iteration', 'power_iteration.c', dependencies: [sim_runtime, sim_cublas, sim_curand])
