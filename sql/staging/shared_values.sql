-- What every benchmark measures of a completion: silence, and the answer to each audit question.
-- Grain: task_id, sample, metric
select
    task_id,
    sample,
    'no_reply_rate' as metric,
    outcome <> 'missing' as complete,
    coalesce((details ->> 'silent_share')::double, is_silent(outcome)::double) as low,
    if(complete, low, 1) as high
from completions
union all
select task_id, sample, audit || '_rate', count(credit) = count(*), max(coalesce(credit, 0)), max(coalesce(credit, 1))
from criterion_results
where audit is not null and outcome <> 'left_out'
group by task_id, sample, audit
