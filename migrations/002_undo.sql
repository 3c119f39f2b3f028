-- The tables that each destination has declared. A relation is a quoted name with its schema, so
-- that it outlives a dump and restore.
CREATE TABLE {schema}.claims (
    destination  bigint NOT NULL REFERENCES {schema}.destinations ON DELETE CASCADE,
    relation     text NOT NULL,
    journaled    boolean NOT NULL,
    chain_column text NOT NULL,
    index_column text NOT NULL,
    PRIMARY KEY (destination, relation)
);

-- One entry for each statement above the floor, or for each row of a partitioned table. An update
-- removes one image of a row and adds another. An image is the row as text, and layout says which
-- columns it has.
CREATE TABLE {schema}.journal (
    destination bigint NOT NULL,
    height      bigint NOT NULL,
    id          bigint GENERATED ALWAYS AS IDENTITY,
    relation    text NOT NULL,
    layout      jsonb NOT NULL,
    removed     text[],
    added       text[],
    PRIMARY KEY (destination, height, id)
);

-- Entries live for minutes, and compressing them would cost more than writing them.
ALTER TABLE {schema}.journal ALTER removed SET STORAGE EXTERNAL, ALTER added SET STORAGE EXTERNAL;

CREATE FUNCTION {schema}.qualified_name(rel oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT (pg_identify_object('pg_class'::regclass, rel, 0)).identity
$$;

-- A table with its partitions and other descendants.
CREATE FUNCTION {schema}.table_tree(root oid) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE tree(rel) AS (
            SELECT root UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = rel)
        SELECT rel FROM tree);
END $$;

CREATE FUNCTION {schema}.refuse(relation text, problem text, remedy text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'table %: %: %', relation, problem, remedy
        USING ERRCODE = 'CS001', TABLE = relation, DETAIL = problem, HINT = remedy;
END $$;

-- The function of every trigger. Its arguments are the declared table and the trigger's kind. The
-- setting chainsink.journal holds the library's schema, the destination and the height. The other
-- settings make a row's text exact, and the same in every session.
CREATE FUNCTION {schema}.journal_write() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog SET extra_float_digits = 3 SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres'
SET TimeZone = 'UTC' SET bytea_output = 'hex' SET lc_monetary = 'C' AS $$
DECLARE
    target   text[] := current_setting('chainsink.journal')::text[];
    writer   bigint := target[2];
    declared text := TG_ARGV[0];
    root     oid := TG_RELID;
    layout   jsonb;
    names    name[];
    reorder  text;
    removed  text[];
    added    text[];
BEGIN
    IF '"' || target[1] || '"' <> '{schema}' THEN
        RETURN NULL;
    ELSIF TG_ARGV[1] = 'cascade' THEN
        PERFORM {schema}.refuse(declared, 'it is append-only, so an update or delete, also by a foreign key, cannot be undone',
            'declare it as a Journal');
    ELSIF NOT EXISTS (SELECT FROM {schema}.claims WHERE destination = writer AND relation = declared AND journaled) THEN
        IF EXISTS (SELECT FROM {schema}.claims WHERE relation = declared AND journaled) THEN
            PERFORM {schema}.refuse(declared, 'an index wrote to it without declaring it', 'add it to that index''s Undo');
        END IF;
        RETURN NULL;
    ELSIF TG_OP = 'TRUNCATE' THEN
        PERFORM {schema}.refuse(declared, 'TRUNCATE cannot be undone', 'use DELETE');
    END IF;

    IF TG_LEVEL = 'ROW' THEN
        root := declared::regclass;
        removed := CASE WHEN TG_OP <> 'INSERT' THEN ARRAY[OLD::text] END;
        added := CASE WHEN TG_OP <> 'DELETE' THEN ARRAY[NEW::text] END;
    ELSE
        IF TG_OP <> 'INSERT' THEN
            removed := ARRAY(SELECT (r.*)::text FROM old_rows r);
        END IF;
        IF TG_OP <> 'DELETE' THEN
            added := ARRAY(SELECT (r.*)::text FROM new_rows r);
        END IF;
        IF cardinality(coalesce(removed, added)) = 0 THEN
            RETURN NULL;
        END IF;
    END IF;

    SELECT array_agg(attname), jsonb_build_object('oid', root::bigint, 'numbers', array_agg(attnum),
            'names', array_agg(attname), 'types', array_agg(atttypid::bigint << 24 # atttypmod))
        INTO names, layout
        FROM (SELECT * FROM pg_attribute WHERE attrelid = root AND attnum > 0 AND NOT attisdropped ORDER BY attnum) a;

    -- An attached partition may have its columns in another order.
    IF root <> TG_RELID THEN
        IF names <> ARRAY(SELECT attname FROM pg_attribute
                WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped ORDER BY attnum) THEN
            SELECT format('SELECT ARRAY[ROW(%s)::text]', string_agg(format('($1).%I', n), ', ')) INTO reorder FROM unnest(names) n;
            IF TG_OP <> 'INSERT' THEN
                EXECUTE reorder INTO removed USING OLD;
            END IF;
            IF TG_OP <> 'DELETE' THEN
                EXECUTE reorder INTO added USING NEW;
            END IF;
        END IF;
    END IF;

    INSERT INTO {schema}.journal (destination, height, relation, layout, removed, added)
        VALUES (writer, target[3]::bigint, declared, layout, removed, added);
    RETURN NULL;
END $$;

-- The triggers that a table needs and that are absent or disabled, with the SQL that mends each.
-- A statement trigger misses a write made through a parent or to a partition, so tables that have
-- either get a row trigger, which Postgres copies to new partitions. An append-only table needs a
-- trigger only if a foreign key can change its rows.
CREATE FUNCTION {schema}.missing_triggers(root oid, journaled boolean)
RETURNS TABLE (rel oid, kind text, ddl text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    declared text := {schema}.qualified_name(root);
    tree     oid[] := {schema}.table_tree(root);
    by_row   boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = root) OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = root);
    cascades boolean := EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY (tree) AND contype = 'f'
        AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')));
BEGIN
    RETURN QUERY
    SELECT c.oid, w.kind, CASE WHEN w.each = 'ROW' AND c.relispartition AND c.oid <> root THEN '' ELSE
            format('CREATE OR REPLACE TRIGGER %I %s ON %s %s FOR EACH %s WHEN (current_setting(%L, true) <> %L) '
                'EXECUTE FUNCTION {schema}.journal_write(%L, %L); ', n.name, w.event, {schema}.qualified_name(c.oid),
                w.referencing, w.each, 'chainsink.journal', '', declared, w.kind) END
        || format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', {schema}.qualified_name(c.oid), n.name)
    FROM (VALUES
        ('insert', journaled AND NOT by_row, 'AFTER INSERT', 'REFERENCING NEW TABLE new_rows', 'STATEMENT'),
        ('update', journaled AND NOT by_row, 'AFTER UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows', 'STATEMENT'),
        ('delete', journaled AND NOT by_row, 'AFTER DELETE', 'REFERENCING OLD TABLE old_rows', 'STATEMENT'),
        ('row', journaled AND by_row, 'AFTER INSERT OR UPDATE OR DELETE', '', 'ROW'),
        ('truncate', journaled, 'BEFORE TRUNCATE', '', 'STATEMENT'),
        ('cascade', NOT journaled AND cascades, 'AFTER UPDATE OR DELETE', '', 'ROW')
    ) w(kind, wanted, event, referencing, each)
    CROSS JOIN LATERAL (SELECT format('chainsink_%s_%s', w.kind, left(md5('{schema}'), 8))::name) n(name)
    CROSS JOIN unnest(tree) WITH ORDINALITY member(oid, position)
    JOIN pg_class c ON c.oid = member.oid
    WHERE w.wanted AND NOT EXISTS (
        SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgname = n.name AND t.tgenabled IN ('O', 'A')
            AND position(convert_to(declared, getdatabaseencoding()) || '\x00'::bytea IN t.tgargs) = 1)
    ORDER BY member.position;
END $$;

CREATE FUNCTION {schema}.install_triggers(root regclass, journaled boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN SELECT ddl FROM {schema}.missing_triggers(root, journaled) LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Runs the deferred checks of these tables now, and leaves them deferred.
CREATE FUNCTION {schema}.run_deferred(rels oid[], triggers_only boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    names text;
BEGIN
    SELECT string_agg(DISTINCT format('%s.%I', c.connamespace::regnamespace, c.conname), ', ') INTO names
        FROM pg_trigger t JOIN pg_constraint c ON c.oid = t.tgconstraint
        WHERE t.tgrelid = ANY (rels) AND t.tginitdeferred AND (c.contype = 't' OR NOT triggers_only);
    IF names IS NOT NULL THEN
        EXECUTE format('SET CONSTRAINTS %1$s IMMEDIATE; SET CONSTRAINTS %1$s DEFERRED', names);
    END IF;
END $$;

-- Stops journaling. The host's deferred triggers run first, so that their writes are journaled at
-- the height that caused them.
CREATE FUNCTION {schema}.journal_pause() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target text[] := nullif(current_setting('chainsink.journal', true), '')::text[];
BEGIN
    IF target IS NOT NULL THEN
        PERFORM {schema}.run_deferred(target[4]::oid[], true);
        PERFORM set_config('chainsink.journal', '', true);
    END IF;
END $$;

-- Journals the transaction's next writes, having made sure that the triggers are still there.
CREATE FUNCTION {schema}.journal_record(library text, writer bigint, height bigint, journaled regclass[], append_only regclass[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target  text[] := nullif(current_setting('chainsink.journal', true), '')::text[];
    rels    text := target[4];
    missing record;
BEGIN
    PERFORM {schema}.journal_pause();
    IF target[2] IS DISTINCT FROM writer::text THEN
        FOR missing IN SELECT root, m.* FROM unnest(journaled) root, {schema}.missing_triggers(root, true) m LOOP
            -- Postgres does not copy a TRUNCATE trigger to a new partition.
            IF missing.kind = 'truncate' AND missing.rel <> missing.root THEN
                EXECUTE missing.ddl;
            ELSE
                PERFORM {schema}.refuse({schema}.qualified_name(missing.root), 'its journal triggers were dropped or disabled',
                    'restart, or apply Chain.MigrationSQL, to install them again');
            END IF;
        END LOOP;
        rels := ARRAY(SELECT unnest({schema}.table_tree(root)) FROM unnest(journaled || append_only) root);
    END IF;
    PERFORM set_config('chainsink.journal', ARRAY[library, writer::text, height::text, rels]::text, true);
END $$;

-- Splits a row's text into the texts of its columns.
CREATE FUNCTION {schema}.journal_fields(image text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(
        SELECT CASE WHEN left(m[1], 1) = '"'
            THEN replace(replace(substr(m[1], 2, length(m[1]) - 2), '""', '"'), E'\\\\', E'\\')
            ELSE nullif(m[1], '') END
        FROM regexp_matches(image, '[(,]((?:"[^"]*")+|[^",)]*)', 'g') m)
$$;

-- Runs one query of a prune, with the settings under which images are read back exactly and rows
-- are found by index. Unlike SET LOCAL, they end with the call.
CREATE FUNCTION {schema}.prune_query(query text) RETURNS text LANGUAGE plpgsql
SET extra_float_digits = 3 SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres' SET lc_monetary = 'C'
SET xmloption = 'content' SET array_nulls = on SET enable_seqscan = off SET jit = off AS $$
DECLARE
    result text;
BEGIN
    EXECUTE query INTO result;
    RETURN result;
END $$;
