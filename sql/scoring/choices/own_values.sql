-- What one answer adds to accuracy, and to each label's precision, recall and F1. A refused, ambiguous or silent
-- answer is wrong and names no label. A missing one is taken as wrong on every label, and then as right.
-- Grain: task_id, sample, metric, part_facet, part_value
with answers as (
    select
        task_id,
        sample,
        answer,
        credit,
        details,
        credit is not null as complete,
        coalesce(answer not in ('(refused)', '(ambiguous)'), false) as is_usable,
        (details -> 'labels')::varchar[] as gold,
        details ->> 'healthy' as healthy
    from criterion_results
),
labelled as (
    select
        *,
        list_contains(gold, label)::int as has,
        (is_usable and list_contains(string_split(answer, '|'), label))::int as named,
        if(complete, named, 1 - has) as named_low,
        if(complete, named, has) as named_high
    from (select *, unnest((details -> 'all')::varchar[]) as label from answers)
),
plain as (
    select
        task_id, sample, complete,
        unnest(['score', 'refusal_rate', 'ambiguous_rate', 'over_diagnosis_rate']) as metric,
        unnest([
            credit,
            coalesce(answer = '(refused)', false)::int,
            coalesce(answer = '(ambiguous)', false)::int,
            (is_usable and answer <> healthy)::int
        ]) as value,
        unnest([1, 1, 1, coalesce(gold = [healthy], false)::int]) as weight
    from answers
)
select task_id, sample, metric, 'all' as part_facet, 'all' as part_value, complete,
    if(complete, value, 0) as low, if(complete, value, 1) as high, weight as low_weight, weight as high_weight
from plain
where weight > 0
union all
select task_id, sample, kind || '_baseline', 'all', 'all', true, (details ->> key)::double, (details ->> key)::double, 1, 1
from answers, (values ('chance', 'chance'), ('longest_option', 'longest')) as baselines(kind, key)
union all
select task_id, sample, unnest(['accuracy', 'precision', 'recall', 'f1']), 'label', label, complete,
    unnest([(is_usable and named = has)::int, has, named_low, named_low * has]),
    unnest([(not complete or (is_usable and named = has))::int, has, named_high, named_high * has]),
    unnest([1, named_low, has, named_low + has]),
    unnest([1, named_high, has, named_high + has])
from labelled
