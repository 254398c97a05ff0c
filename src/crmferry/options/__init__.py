"""What each job can be told, declared once for the command line and for Python.

A class's docstring is its command's help, and so is written for users.
"""
