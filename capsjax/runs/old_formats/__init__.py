"""All that capsjax knows of the run folders of earlier releases. Their rules must never change.

`settings` brings a record and a config up to date, and makes a plan of them. `tables` makes the
table of examples, and `pixels` decodes as those releases did.
"""
