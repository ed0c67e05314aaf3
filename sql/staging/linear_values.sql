-- Each task's value within each of its slices, such that the plain mean over tasks is the slice's figure.
-- Where tasks weigh the same this is the task's own value. For a pooled ratio, such as precision, it is the ratio's
-- linearization, so that one interval formula serves both and is clustered by task.
-- Grain: scope, metric, slice_facet, slice_value, part_facet, part_value, task_id
with pooled as (
    select
        scope, metric, slice_facet, slice_value, part_facet, part_value,
        sum(low * low_weight) / nullif(sum(low_weight), 0) as low_mean,
        sum(high * high_weight) / nullif(sum(high_weight), 0) as high_mean,
        nullif(avg(low_weight), 0) as low_unit,
        nullif(avg(high_weight), 0) as high_unit
    from task_scores
    join task_slices using (task_id)
    group by all
)
select
    scope, metric, slice_facet, slice_value, part_facet, part_value, task_id,
    complete,
    low_weight > 0 or high_weight > 0 as counts,
    low_mean + low_weight * (coalesce(low, 0) - low_mean) / low_unit as low,
    high_mean + high_weight * (coalesce(high, 0) - high_mean) / high_unit as high
from task_scores
join task_slices using (task_id)
join pooled using (scope, metric, slice_facet, slice_value, part_facet, part_value)
