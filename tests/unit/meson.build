foreach name : []
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, profiler]), suite: 'unit')
endforeach
