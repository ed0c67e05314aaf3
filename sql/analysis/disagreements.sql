-- The verdicts on which two graders differ that move a task's score the most. Graders are named by place.
-- Grain: model, task_id, sample, turn, criterion
with weights as (
    select *, abs(points) / greatest(sum(greatest(points, 0)) over (partition by task_id), 1) as weight from criteria
)
select
    a.model, a.task_id, a.sample, a.turn, a.criterion, points, axis,
    a.answer as answer_a,
    b.answer as answer_b,
    weight * coalesce(abs(a.credit - b.credit), 1) as weight,
    case when $with_text then text end as text
from verdicts as a
join verdicts as b using (model, completion_id, turn, criterion)
join weights on weights.task_id = a.task_id and weights.criterion = a.criterion
where a.grader_version = '0' and b.grader_version = '1' and a.answer <> b.answer
order by 10 desc, 1, 2, 3, 4, 5
limit $most
