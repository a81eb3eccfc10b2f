"""Each file lists the files of one usual arrangement of folders. None of them opens a picture."""
