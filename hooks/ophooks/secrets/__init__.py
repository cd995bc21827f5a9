"""Sync one Secret, whatever asks for it: observe, resolve, plan and apply."""
