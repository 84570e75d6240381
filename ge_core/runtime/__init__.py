"""The thin Python layer over the native core."""
