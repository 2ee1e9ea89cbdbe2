"""The Python half of a `hangdog stress` rank.

The program carries these modules and loads them from memory, so they import nothing else of the package.
"""
