"""The name under which the first release's recipe printed this step, to be run by hand."""

import runpy

if __name__ == "__main__":
    runpy.run_module("snowfall_like.recipes.link_parts", run_name="__main__")
