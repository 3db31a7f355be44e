"""The processes that each launch file starts. These modules import none of our dependencies."""
