selector = declare_dependency(dependencies: common)
