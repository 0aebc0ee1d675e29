"""The losses and penalties from which problems are built."""
