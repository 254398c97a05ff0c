"""The tables whose columns are the same in every account. Each definition in a module of this package is found."""
