"""Read users' tables, infer and encode their column types, and split their rows into folds.

`reading` loads a file or a data frame as a `RawTable`. `preprocessing` turns that into a `Study`, whose `Encoder` and
`TableSchema` a fitted model stores. `new_rows` applies those two to the rows that the model predicts.
"""
