"""Every reproducer over real releases, to check that each gate is exact. See docs/sweep.md."""
