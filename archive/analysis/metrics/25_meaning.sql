-- What a metric's name says: whether it is a loss, and which way is better.

-- A name, with * for any text, as a pattern for LIKE.
CREATE OR REPLACE FUNCTION _like_pattern(glob text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN replace(regexp_replace(glob, '[\\%_]', '\\\&', 'g'), '*', '%');

-- Whether a user's name for a metric, in which * is any text, means this one.
CREATE OR REPLACE FUNCTION _fits_metric(split text, name text, glob text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
    _names_metric(split, name, glob) OR name = 'epoch_' || glob
    OR name LIKE _like_pattern(glob) OR split || '/' || name LIKE _like_pattern(glob)
) IS TRUE;

CREATE OR REPLACE FUNCTION _is_finite(value double precision) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN abs(value) < 'Infinity';

-- To four digits.
CREATE OR REPLACE FUNCTION _metric_text(value double precision) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < 1e300 THEN to_char(value, '9.999EEEE')::float8::text ELSE replace(value::text, 'Infinity', 'inf') END;

-- Whether one of the words, given as a regular expression, is in the name: loss in valLoss, Loss/train or loss2.
CREATE OR REPLACE FUNCTION _has_word(name text, words text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN lower(regexp_replace(name, '([a-z]{2})([A-Z])', '\1 \2', 'g')) ~ ('(^|[^a-z0-9])(' || words || ')($|[^a-z])');

-- A setting or a statistic, whatever else its name holds: loss_scale, reward_std, accuracy_threshold.
CREATE OR REPLACE FUNCTION _is_auxiliary(name text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN _has_word(
    name, 'lr|learning.?rate|scale|weights?|(?<!dice.)coeff?|mixed.?precision|lambda|threshold|std|stddev|variance|norm|grads?|gradients?|count|time|sec|seconds'
);

CREATE OR REPLACE FUNCTION _is_loss(name text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
-- The best loss so far begins as infinity.
RETURN _has_word(name, '[a-z]*loss(es)?|cost') AND NOT _is_auxiliary(name) AND NOT _has_word(name, 'best');

-- lower or higher for the usual names. The losses of adversaries and of agents rise as often as they fall.
CREATE OR REPLACE FUNCTION _usual_direction(name text) RETURNS text
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = tfarchive AS $$
DECLARE
    part text;
BEGIN
    IF _is_auxiliary(name)
        OR _has_word(name, '[dg]|disc|discriminator|gen|generator|adv|adversarial|critic|actor|policy|td|q|kl(?!.?div)|reg|regulari[sz]ation')
    THEN
        RETURN NULL;
    END IF;
    -- The end of a name counts first, as in losses/accuracy.
    FOREACH part IN ARRAY ARRAY[regexp_replace(name, '.*/', ''), name] LOOP
        IF _has_word(part, '[a-z]*loss(es)?|cost|err(or)?|r?ms[l]?e|ma[p]?e|perplexity|ppl|cross.?entropy|xent|[bc]ce|nll|[wc]er|fid'
            '|hinge|log.?cosh|huber|poisson|kl.?div(ergence)?|brier|ece|bits.?per|f[pn]r|false.[a-z]+.rate|neg(ative)?.?log.?likelihood'
        ) THEN
            RETURN 'lower';
        ELSIF _has_word(part, 'acc(uracy)?|auc|auroc|(au)?prc|precision|recall|sensitivity|specificity|f1|fbeta|m?io.?u|dice|m?ap'
            '|top[15]|mcc|matthews|cosine.?similarity|exact.?match|bleu|rougel?|r2|psnr|ssim|ndcg|mrr|log.?likelihood|rew(ard)?|return|success'
        ) THEN
            RETURN 'higher';
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- The directions that the session gives, in the settings tfarchive.lower_is_better and
-- tfarchive.higher_is_better. As settings, they reach every function that judges a metric.
CREATE OR REPLACE FUNCTION _given_directions() RETURNS TABLE (direction text, glob text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT direction, trim(glob)
    FROM unnest('{lower, higher}'::text[]) AS direction,
        unnest(string_to_array(current_setting('tfarchive.' || direction || '_is_better', true), ',')) AS glob;
END;

-- Which way is better. Of several given names that fit, the longest decides.
CREATE OR REPLACE FUNCTION _metric_direction(split text, name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN coalesce(
        (SELECT direction FROM _given_directions() WHERE _fits_metric(split, name, glob) ORDER BY length(glob) DESC, 1 LIMIT 1),
        _usual_direction(name)
    );
END
$$;

-- Keras logs each validation metric a second time, by iterations.
CREATE OR REPLACE FUNCTION _is_keras_copy(name text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN name LIKE 'evaluation\_%\_vs\_iterations';

-- Orders metrics by how much they say of a model: validation before training, and losses first.
CREATE OR REPLACE FUNCTION _metric_rank(label text, name text) RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN _has_word(label, 'val|valid|validation|eval|evaluation|test|dev') THEN 0 ELSE 4 END
    + CASE WHEN _is_loss(name) THEN 0 ELSE 2 END + CASE WHEN name ~* '^(epoch_)?(loss|accuracy)$' THEN 0 ELSE 1 END
    + CASE WHEN _usual_direction(name) IS NULL THEN 8 ELSE 0 END + CASE WHEN _is_keras_copy(name) THEN 16 ELSE 0 END;

-- Each run's series, without those copies whose original is there.
CREATE OR REPLACE VIEW _ranked_metrics AS
SELECT m.run_id, m.series_id, m.split, m.name, m.label, m.points, m.nonfinite_points, m.first_step, m.last_step,
    m.last_value, m.first_nonfinite_step, m.first_nonfinite_value, _metric_rank(m.label, m.name) AS rank
FROM metric_rollups AS m
WHERE NOT _is_keras_copy(m.name) OR NOT EXISTS (
    SELECT FROM metric_rollups AS o
    WHERE o.run_id = m.run_id AND o.split IS NOT DISTINCT FROM m.split AND o.last_value = m.last_value
        AND o.name = 'epoch_' || substring(m.name FROM '^evaluation_(.*)_vs_iterations$')
);

-- The losses that held inf or NaN, each of which is a fault.
CREATE OR REPLACE VIEW _nonfinite_losses AS
SELECT * FROM _ranked_metrics WHERE nonfinite_points > 0 AND _is_loss(name);
