-- The score that a new grader (b) would give all tasks, from a random sample of them and the old grader's (a) scores.
-- It is the regression estimator, with the old score as control variate and the finite population correction.
-- Grain: one row
with old as (select task_id, low as x from slice_values_a where scope = 'full' and metric = 'score' and slice_facet = 'all' and part_facet = 'all'),
whole as (select count(*) as total, avg(x) as old_score from old),
drawn as (
    select x, low as y
    from slice_values_b
    join old using (task_id)
    where scope = $scope and metric = 'score' and slice_facet = 'all' and part_facet = 'all'
),
fit as (
    select count(*) as n, avg(x) as mean_x, avg(y) as mean_y, if(var_pop(x) > 1e-12, regr_slope(y, x), 0) as slope from drawn
),
residuals as (
    select stddev_samp(y - slope * x) * sqrt((any_value(n) - 1) / (any_value(n) - 2)) as sd, skewness(y - slope * x) as skew
    from drawn, fit
),
estimated as (
    select
        *,
        mean_y + slope * (old_score - mean_x) as estimate,
        gate_edge('normal', 0, sd, skew, n, n, 1, 1) * sqrt(1 - n / total) as margin
    from fit, whole, residuals
)
select
    n as tasks,
    total as of_tasks,
    clipped(old_score, $lowest::double, $highest::double) as old_score,
    clipped(estimate, $lowest, $highest) as estimate,
    clipped(estimate - margin, $lowest, $highest) as ci_low,
    clipped(estimate + margin, $lowest, $highest) as ci_high
from estimated
