"""Speed and memory, as ratios in one run. docs/internals/performance.md has the method."""
