"""What an account has, and the columns and values that its properties become."""
