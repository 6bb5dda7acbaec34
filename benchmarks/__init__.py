"""The benchmark suites and the papers' toy problems. `runner.run_benchmark` runs a suite."""
