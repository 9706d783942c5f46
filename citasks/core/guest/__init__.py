"""Code that runs inside a cell's Python: valid on 3.6, and free of the rest of citasks."""
