"""Patches a process from outside: Python runs the `sitecustomize` here if it is first on the path.

Add no other module: this folder goes on the path of the user's programs.
"""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))
