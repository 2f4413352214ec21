"""`ringway bench array`: `ringway.array` against its peers, in one process and without torch."""
