-- The gate's part `metrics`. 57_judging.sql has the rules.

-- Keras's steps are epochs.
CREATE OR REPLACE FUNCTION _step_text(name text, step bigint) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN name LIKE 'epoch\_%' THEN 'epoch ' ELSE 'step ' END || step;

CREATE OR REPLACE FUNCTION _nonfinite_detail(metric _ranked_metrics) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN format(
    'Not finite: %s first at %s%s.', _metric_text(metric.first_nonfinite_value), _step_text(metric.name, metric.first_nonfinite_step),
    CASE WHEN _is_finite(metric.last_value) THEN ', though it ends finite' END
);

CREATE OR REPLACE FUNCTION _has_diverged(before double precision, after double precision) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN before > 0 AND _clamped(after) > 1000 * _clamped(before);

-- A loss that is not finite is a fault, so it fails health when that is asked for without metrics.
CREATE OR REPLACE FUNCTION _check_loss_as_health(id integer, accepted text[]) RETURNS SETOF check_finding
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    loss _ranked_metrics;
BEGIN
    IF EXISTS (SELECT FROM origins WHERE run_id = id AND is_fault) THEN
        RETURN;  -- Its ops are judged.
    END IF;
    FOR loss IN SELECT * FROM _nonfinite_losses WHERE run_id = id ORDER BY rank, label LOOP
        CONTINUE WHEN EXISTS (SELECT FROM unnest(accepted) AS glob WHERE _fits_metric(loss.split, loss.name, glob));
        RETURN QUERY SELECT * FROM _finding('health', 'fail', loss.label || ': ' || _nonfinite_detail(loss), 'fault');
    END LOOP;
END
$$;

-- Whether Keras has logged the model, as it does when a training begins, and nothing has logged a scalar.
CREATE OR REPLACE FUNCTION _has_only_begun(id integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN EXISTS (SELECT FROM logged_params WHERE run_id = id AND source = 'model')
        AND NOT EXISTS (SELECT FROM metric_rollups WHERE run_id = id)
        AND NOT EXISTS (SELECT FROM endings WHERE run_id = id);
END
$$;

-- A row for each metric that is worse or not finite, or else one for the main metric. A run that is
-- `due_to_reach` the baselines' end, and stops before it, is also judged against their last values.
CREATE OR REPLACE FUNCTION _check_metrics(ids integer[], id integer, accepted text[], is_asked_for boolean, due_to_reach boolean)
RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    metrics CONSTANT _ranked_metrics[] := ARRAY(SELECT m FROM _ranked_metrics AS m WHERE run_id = id ORDER BY rank, label COLLATE "C");
    directed CONSTANT integer := (SELECT count(_metric_direction(split, name)) FROM unnest(metrics));
    metric _ranked_metrics;
    direction text;
    judged record;
    at_the_end record;
    usual_end bigint;
    has_ended_early boolean;
    finding check_finding;
    main check_finding;
    baseline_end bigint;
    compared integer := 0;
    outcomes text[] := '{}';
    undirected text[] := '{}';
BEGIN
    IF due_to_reach AND _has_only_begun(id) AND EXISTS (SELECT FROM metric_rollups WHERE run_id = ANY (ids[:2])) THEN
        RETURN QUERY SELECT * FROM _finding('metrics', 'fail', 'Ended early: the training began, and logged no metrics.');
        RETURN;
    END IF;
    FOREACH metric IN ARRAY metrics LOOP
        direction := _metric_direction(metric.split, metric.name);
        finding := _finding('metrics', 'fail', NULL, metric.label, run_value => metric.last_value);
        -- Some metrics pass through inf or NaN in every run, as a gradient's norm does under loss scaling.
        IF metric.nonfinite_points > 0 AND (
            _is_loss(metric.name) OR direction IS NOT NULL AND NOT _is_finite(metric.last_value) OR NOT EXISTS (
                SELECT FROM metric_rollups AS b
                WHERE run_id = ANY (ids) AND series_id = metric.series_id AND nonfinite_points > 0
                    AND NOT EXISTS (SELECT FROM _nonfinite_losses AS l WHERE l.run_id = b.run_id)
            )
        ) THEN
            finding.detail := _nonfinite_detail(metric);
        ELSIF ids = '{}' THEN
            finding.detail := (
                SELECT format('Diverged: it grew from %s to %s.', _metric_text(first_value), _metric_text(last_value))
                FROM _rollup(id, metric.series_id)
                WHERE is_main_loss AND direction = 'lower' AND _has_diverged(first_value, last_value)
            );
            CONTINUE WHEN finding.detail IS NULL;
        ELSE
            IF direction IS NULL AND NOT _is_auxiliary(metric.name) THEN
                undirected := undirected || metric.label;
            END IF;
            CONTINUE WHEN direction IS NULL;
            judged := _judge_metric(ids, id, metric.series_id, metric.name, direction, metric.last_step, directed);
            CONTINUE WHEN judged.verdict = 'unknown';
            compared := compared + 1;
            -- A length that has lasted for two runs is the usual one.
            usual_end := (SELECT max(last_step) FROM metric_rollups WHERE run_id = ANY (ids[:2]) AND series_id = metric.series_id);
            has_ended_early := false;
            IF due_to_reach AND judged.verdict <> 'worse' AND metric.last_step < usual_end THEN
                at_the_end := _judge_metric(ids, id, metric.series_id, metric.name, direction, 9223372036854775807, directed);
                -- One baseline does not show how far early stopping moves the last value.
                has_ended_early := at_the_end.verdict = 'worse' AND cardinality(at_the_end.level) > 1;
                IF has_ended_early THEN
                    judged := at_the_end;
                END IF;
            END IF;
            CONTINUE WHEN judged.verdict <> 'worse' AND main.part IS NOT NULL;
            baseline_end := (SELECT min(last_step) FROM metric_rollups WHERE run_id = ANY (judged.level) AND series_id = metric.series_id);
            finding.baseline_value := judged.baseline_value;
            finding.run_value := judged.run_value;
            finding.level_runs := ARRAY(SELECT name FROM runs WHERE run_id = ANY (judged.level) ORDER BY array_position(ids, run_id));
            finding.detail := concat(
                CASE
                    WHEN judged.verdict <> 'worse' THEN initcap(replace(judged.verdict, 'unchanged', 'alike'))
                    WHEN has_ended_early THEN 'Ended early'
                    WHEN direction = 'lower' AND _has_diverged(judged.baseline_value, judged.run_value) THEN 'Diverged'
                    ELSE 'Worse'
                END,
                CASE
                    WHEN has_ended_early
                    THEN format(' at %s (the baseline goes on to %s), and is worse', _step_text(metric.name, metric.last_step), usual_end)
                    WHEN metric.last_step < baseline_end AND (metric.points > 1 OR metric.name LIKE 'epoch\_%')
                    THEN format(' at %s, where it ends (the baseline goes on to %s)', _step_text(metric.name, metric.last_step), baseline_end)
                END,
                CASE WHEN judged.averaged > 1 THEN format(', by the median of its last %s points', judged.averaged) END,
                CASE WHEN judged.verdict <> 'better' THEN '; the limit is ' || _metric_text(judged.bound) END, '.'
            );
            IF judged.verdict <> 'worse' THEN
                main := finding;
                CONTINUE;
            END IF;
        END IF;
        IF EXISTS (SELECT FROM unnest(accepted) AS glob WHERE _fits_metric(metric.split, metric.name, glob)) THEN
            finding.outcome := 'accepted';
        END IF;
        outcomes := outcomes || finding.outcome;
        RETURN NEXT finding;
    END LOOP;

    IF main.part IS NOT NULL AND 'fail' <> ALL (outcomes) THEN
        main.outcome := 'pass';
        main.detail := concat(main.detail, CASE WHEN compared > 1 THEN format(
            ' No %smetric is worse, of %s compared.', CASE WHEN outcomes <> '{}' THEN 'other ' END, compared
        ) END, CASE WHEN undirected <> '{}' THEN format(
            ' Not judged without --lower-is-better or --higher-is-better: %s%s.', array_to_string(undirected[:3], ', '),
            CASE WHEN cardinality(undirected) > 3 THEN format(' and %s more', cardinality(undirected) - 3) END
        ) END);
        RETURN NEXT main;
    ELSIF outcomes = '{}' AND (is_asked_for OR EXISTS (SELECT FROM metric_rollups WHERE run_id = ANY (ids || id))) THEN
        RETURN QUERY SELECT * FROM _finding('metrics', 'not_judged', CASE
            WHEN metrics = '{}' THEN 'The run logged no metrics.'
            WHEN ids = '{}' THEN 'No earlier run can be the baseline.'
            WHEN directed = 0 THEN 'No metric has a known direction: give one with --lower-is-better or --higher-is-better.'
            ELSE 'No baseline has a finite value of the same metrics to compare with.'
        END);
    END IF;

    -- Neither a metric that went missing nor a mistyped name may pass unnoticed.
    RETURN QUERY SELECT f.*
    FROM _ranked_metrics AS b, _finding('metrics', 'not_judged', 'The baseline has it, but the run does not.', b.label) AS f
    WHERE compared > 0 AND b.run_id = ids[1] AND _metric_direction(b.split, b.name) IS NOT NULL
        AND b.series_id NOT IN (SELECT series_id FROM unnest(metrics))
    ORDER BY b.rank, b.label COLLATE "C";
    RETURN QUERY SELECT f.*
    FROM _given_directions() AS given, _finding('metrics', 'not_judged', 'The run has no such metric.', glob) AS f
    WHERE NOT EXISTS (SELECT FROM unnest(metrics) AS m WHERE _fits_metric(m.split, m.name, glob));
END
$$;
