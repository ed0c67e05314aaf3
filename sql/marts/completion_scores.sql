-- Each metric of each completion, on its whole rubric.
-- Grain: task_id, sample, metric
select task_id, sample, metric, case when complete then low end as estimate, low, high
from completion_values
where part_facet = 'all' and (low_weight > 0 or high_weight > 0)
