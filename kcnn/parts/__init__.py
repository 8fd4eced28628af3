"""`--parts`: finding each part that passes a fixed camera, without a model, and giving it one verdict."""
