estimate_sources = files('busy.c', 'estimate.c', 'graphs.c', 'idle.c', 'places.c', 'watch.c', 'work.c')
