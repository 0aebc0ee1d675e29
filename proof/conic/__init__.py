"""The checks of any convex model: its atoms, its conic form, and both bounds on its optimum."""
