executable('hook_cost', 'hook_cost.c', dependencies: [sim_driver, sim_runtime])
