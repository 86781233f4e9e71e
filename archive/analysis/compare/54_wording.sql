-- Names and figures as the sentences of slowdown_causes show them.

-- A name of the user's, as a sentence shows it: on one line, of bounded length, and safe as Markdown.
CREATE OR REPLACE FUNCTION _code_span(name text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '`' || regexp_replace(
    CASE WHEN length(name) > 60 THEN left(name, 57) || '...' ELSE name END, '[`\\[:cntrl:]]', '?', 'g'
) || '`';

-- A number to three significant digits.
CREATE OR REPLACE FUNCTION _rounded_text(amount double precision) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN trim_scale(round(amount::numeric, CASE WHEN amount < 10 THEN 2 WHEN amount < 100 THEN 1 ELSE 0 END))::text;

CREATE OR REPLACE FUNCTION _duration_text(us double precision) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN us < 999.5 THEN _rounded_text(us) || ' us'
    WHEN us < 999500 THEN _rounded_text(us / 1e3) || ' ms'
    ELSE _rounded_text(us / 1e6) || ' s'
END;

CREATE OR REPLACE FUNCTION _factor_text(factor double precision) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN round(factor::numeric, CASE WHEN factor < 1.5 THEN 2 ELSE 1 END)::text || ' times';
