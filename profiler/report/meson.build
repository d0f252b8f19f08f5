report_sources = []
report_dependencies = []
