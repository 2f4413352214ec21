"""`ringway.Checkpointer`.

Each save makes a **generation**: one file a rank, and a manifest with their checksums. Every host's
directory gets all the files, so any one disk is enough to resume from.
"""
