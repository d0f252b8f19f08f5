record_sources = files('paths.c', 'reading.c', 'record.c', 'store.c')
