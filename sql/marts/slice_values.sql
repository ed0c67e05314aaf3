-- What each task adds to each figure. Scores are means of these rows, and comparisons pair them by task.
-- Grain: scope, metric, slice_facet, slice_value, part_facet, part_value, task_id
from linear_values
union all by name
from pooled_values
