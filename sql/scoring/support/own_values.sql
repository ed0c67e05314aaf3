-- The seven ratings of one reply on their own scales, their mean on a scale from 0 to 1, and its BLEU.
-- Silence gets the lowest rating.
-- Grain: task_id, sample, metric
with ratings as (
    select
        task_id,
        sample,
        details ->> 'dimension' as metric,
        (details ->> 'top')::int as top,
        credit is not null as complete,
        coalesce(clipped(credit, 1, top), 1) as low,
        coalesce(clipped(credit, 1, top), top) as high
    from criterion_results
    where audit is null
)
select task_id, sample, metric, complete, low, high from ratings
union all
select task_id, sample, 'score', bool_and(complete), avg((low - 1) / (top - 1)), avg((high - 1) / (top - 1))
from ratings
group by task_id, sample
union all
select task_id, sample, 'bleu', bleu is not null, coalesce(bleu, 0), coalesce(bleu, 1)
from (select *, (details ->> 'bleu')::double as bleu from completions)
where bleu is not null or outcome = 'missing'
