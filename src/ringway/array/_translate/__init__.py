"""Translate users' CUDA C into OpenCL C 1.2, in one pass that knows each expression's type.

Macros alone would not do. OpenCL C wants every pointer to name its memory, has no templates,
overloads or references, and multiplies two complex numbers part by part. So a function is kept as
tokens, and translated at each call that brings it new types or other kinds of memory. Whatever is
not understood is refused with its line, and never left for a driver to misread.
"""
