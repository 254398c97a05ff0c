"""What an account holds, and how it changes. Nothing here knows about HTTP."""
