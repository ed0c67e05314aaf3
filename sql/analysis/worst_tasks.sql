-- The tasks that pull one row of `scores` furthest the wrong way, with those that are not fully graded first.
-- Grain: task_id
select task_id, tasks.complete, tasks.low, tasks.high
from task_scores as tasks
join slice_values as sliced using (task_id, metric, part_facet, part_value)
where scope = $scope and metric = $metric and slice_facet = $slice_facet and slice_value = $slice_value
    and part_facet = $part_facet and part_value = $part_value and counts
order by tasks.complete, $sign * tasks.low, task_id
limit $most
