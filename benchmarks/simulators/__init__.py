"""Other people's simulators: mjlab beside rsl_rl, the MPE, and what each adapter costs."""
