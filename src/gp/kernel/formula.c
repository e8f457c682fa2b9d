/* Reading a kernel expression.
 *
 *   sum     = product {"+" product}
 *   product = atom {"*" atom}
 *   atom    = number | "(" sum ")" | kind ["(" [key "=" items {"," key "=" items}] ")"]
 *   items   = item | "[" item {"," item} "]"
 */
#include "gp/kernel/hyper.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_FORMULA = 4096, DEEPEST = 16 };

static const char spaces[] = " \t\r\n";

typedef struct reader {
    ik_pool *pool;
    const char *at;
    const ik_gp_inputs *inputs;
    ik_gp_formula *formula;
    locale_t plain; /* so that a point is the decimal mark in any program */
} reader;

typedef struct token {
    const char *text;
    int length;
} token;

static bool take(reader *in, char mark) {
    in->at += strspn(in->at, spaces);
    bool found = *in->at == mark;
    in->at += found && mark;
    return found;
}

static ik_status expected(const reader *in, const char *what) {
    if (!*in->at)
        return IK_FAIL(IK_ERR_ARGUMENT, "the kernel ends where %s is expected", what);
    return IK_FAIL(IK_ERR_ARGUMENT, "the kernel has '%.40s' where %s is expected", in->at, what);
}

static token read_word(reader *in) {
    in->at += strspn(in->at, spaces);
    token word = {in->at, (int)strcspn(in->at, " \t\r\n+*()[],=")};
    in->at += word.length;
    return word;
}

static bool is(token word, const char *text) {
    return strncmp(word.text, text, (size_t)word.length) == 0 && !text[word.length];
}

/* A column's name may hold spaces as it is, and anything else between quotes. */
static ik_status read_item(reader *in, token *item) {
    if (take(in, '"') || take(in, '\'')) {
        const char *end = strchr(in->at, in->at[-1]);
        if (!end)
            return IK_FAIL(IK_ERR_ARGUMENT, "the kernel has a quote that is never closed");
        *item = (token){in->at, (int)(end - in->at)};
        in->at = end + 1;
        return IK_OK;
    }
    *item = (token){in->at, (int)strcspn(in->at, ",])")};
    in->at += item->length;
    while (item->length && strchr(spaces, item->text[item->length - 1]))
        item->length--;
    return item->length ? IK_OK : expected(in, "a value");
}

static ik_status read_number(reader *in, double *number) {
    char *end = NULL;
    *number = strtod_l(in->at, &end, in->plain);
    if (end == in->at || !(*number > 0) || isinf(*number))
        return expected(in, "a positive number");
    in->at = end;
    return IK_OK;
}

/* A number, which if it is `timed` may end in a unit of time. */
static ik_status read_value(reader *in, bool timed, ik_gp_written *written) {
    static const struct {
        const char *name;
        double days;
    } units[] = {{"h", 1.0 / 24}, {"d", 1}, {"w", 7}, {"mo", 365.25 / 12}, {"y", 365.25}};
    double *value = &written->values[written->count];
    IK_TRY(read_number(in, value));
    token unit = timed ? read_word(in) : (token){0};
    written->in_days[written->count++] = unit.length;
    for (size_t i = 0; unit.length && i < sizeof units / sizeof *units; i++)
        if (is(unit, units[i].name)) {
            *value *= units[i].days;
            return IK_OK;
        }
    in->at -= unit.length;
    return unit.length ? expected(in, "a unit of time (h, d, w, mo or y), ',' or ')'") : IK_OK;
}

static ik_status read_numbers(reader *in, bool timed, ik_gp_written *written) {
    bool list = take(in, '[');
    size_t room = list ? strcspn(in->at, "]") / 2 + 1 : 1;
    written->count = 0;
    IK_TRY(IK_NEW(in->pool, written->values, (int64_t)room + 1));
    IK_TRY(IK_NEW(in->pool, written->in_days, (int64_t)room + 1));
    do
        IK_TRY(read_value(in, timed, written));
    while (list && take(in, ','));
    return !list || take(in, ']') ? IK_OK : expected(in, "',' or ']'");
}

static ik_status read_truth(reader *in, bool *truth) {
    token word = read_word(in);
    *truth = is(word, "true") || is(word, "True");
    if (*truth || is(word, "false") || is(word, "False"))
        return IK_OK;
    in->at = word.text;
    return expected(in, "true or false");
}

typedef enum match { EXACTLY, AS_CATEGORY, IN_ANY_CASE, BY_POSITION, MATCHES } match;

static bool names_column(const ik_gp_inputs *inputs, int64_t column, token item, match how) {
    char numbered[24];
    snprintf(numbered, sizeof numbered, "x%" PRId64, column);
    const char *name = how == BY_POSITION ? numbered + 1
                       : inputs->names    ? inputs->names[column]
                                          : numbered;
    if ((how == IN_ANY_CASE ? strncasecmp : strncmp)(item.text, name, (size_t)item.length) != 0)
        return false;
    return name[item.length] == (how == AS_CATEGORY ? '=' : '\0');
}

/* A text column's name stands for all of its one-hot inputs. */
static ik_status add_columns(const reader *in, token item, ik_gp_written_factor *factor) {
    int64_t before = factor->column_count;
    for (match how = EXACTLY; how < MATCHES && factor->column_count == before; how++)
        for (int64_t column = 0; column < in->inputs->count; column++) {
            if (!names_column(in->inputs, column, item, how))
                continue;
            for (int64_t i = 0; i < factor->column_count; i++)
                if (factor->columns[i] == column)
                    return IK_FAIL(IK_ERR_ARGUMENT,
                                   "the kernel names column '%.*s' twice in one %s", item.length,
                                   item.text, ik_gp_kind_name(factor->kind));
            factor->columns[factor->column_count++] = column;
        }
    if (factor->column_count > before)
        return IK_OK;
    return IK_FAIL(
        IK_ERR_ARGUMENT,
        "the kernel names column '%.*s', which is no input: give an input's name, or its "
        "position from 0 to %" PRId64,
        item.length, item.text, in->inputs->count - 1);
}

static ik_status read_columns(reader *in, ik_gp_written_factor *factor) {
    bool list = take(in, '[');
    factor->column_count = 0;
    IK_TRY(IK_NEW(in->pool, factor->columns, in->inputs->count));
    do {
        token item;
        IK_TRY(read_item(in, &item));
        IK_TRY(add_columns(in, item, factor));
    } while (list && take(in, ','));
    return !list || take(in, ']') ? IK_OK : expected(in, "',' or ']'");
}

static ik_status read_setting(reader *in, ik_gp_written_factor *factor, double *outputscale) {
    static const char *const own_keys[IK_GP_KINDS] = {
        [IK_GP_RQ] = "alpha", [IK_GP_PERIODIC] = "period", [IK_GP_LINEAR] = "sigma_0"};
    const char *own = own_keys[factor->kind];
    bool scaled = factor->kind != IK_GP_LINEAR, periodic = factor->kind == IK_GP_PERIODIC;
    token key = read_word(in);
    if (!key.length || !take(in, '=')) {
        in->at = key.text;
        return expected(in, "a setting such as lengthscale=2");
    }
    if (is(key, "columns") || is(key, "column"))
        return read_columns(in, factor);
    if (is(key, "outputscale"))
        return read_number(in, outputscale);
    if (scaled && is(key, "lengthscale"))
        return read_numbers(in, !periodic, &factor->lengthscale);
    if (scaled && is(key, "isotropic"))
        return read_truth(in, &factor->isotropic);
    if (own && is(key, own))
        return read_numbers(in, periodic, &factor->second);
    return IK_FAIL(IK_ERR_ARGUMENT,
                   "%s has no setting '%.*s': it takes %s%s%soutputscale and columns",
                   ik_gp_kind_name(factor->kind), key.length, key.text, own ? own : "",
                   own ? ", " : "", scaled ? "lengthscale, isotropic, " : "");
}

static ik_status read_factor(reader *in, ik_gp_terms_written *terms) {
    token name = read_word(in);
    ik_gp_kind kind = IK_GP_RBF;
    while (kind < IK_GP_KINDS && !is(name, ik_gp_kind_name(kind)))
        kind++;
    if (!name.length)
        return expected(in, "a kernel's name");
    if (kind == IK_GP_KINDS)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "unknown kernel '%.*s': choose rbf, matern12, matern32, matern52, rq, "
                       "periodic or linear",
                       name.length, name.text);
    if (in->formula->factor_count == IK_GP_MAX_FACTORS)
        return IK_FAIL(IK_ERR_ARGUMENT, "the kernel has over %d factors", IK_GP_MAX_FACTORS);
    terms->members[0] = 1U << in->formula->factor_count;
    ik_gp_written_factor *factor = &in->formula->factors[in->formula->factor_count++];
    factor->kind = kind;
    if (!take(in, '(') || take(in, ')'))
        return IK_OK;
    do
        IK_TRY(read_setting(in, factor, terms->outputscales));
    while (take(in, ','));
    return take(in, ')') ? IK_OK : expected(in, "',' or ')'");
}

static ik_status add_term(ik_gp_terms_written *terms, uint32_t members, double outputscale) {
    if (terms->count == IK_GP_MAX_TERMS)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the kernel has over %d terms once its brackets are multiplied out",
                       IK_GP_MAX_TERMS);
    terms->members[terms->count] = members;
    terms->outputscales[terms->count++] = outputscale;
    return IK_OK;
}

static ik_status multiply_out(ik_gp_terms_written *product, const ik_gp_terms_written *by) {
    ik_gp_terms_written left = *product;
    product->count = 0;
    for (int i = 0; i < left.count; i++)
        for (int j = 0; j < by->count; j++) {
            double a = left.outputscales[i], b = by->outputscales[j];
            if (a != 0 && b != 0)
                IK_TRY(ik_gp_check_value(IK_GP_OUTPUTSCALE, a * b));
            IK_TRY(add_term(product, left.members[i] | by->members[j],
                            a != 0 && b != 0 ? a * b : a + b));
        }
    return IK_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): DEEPEST bounds it. */
static ik_status read_sum(reader *in, int depth, ik_gp_terms_written *sum) {
    if (depth > DEEPEST)
        return IK_FAIL(IK_ERR_ARGUMENT, "the kernel has over %d levels of brackets", DEEPEST);
    *sum = (ik_gp_terms_written){0};
    do {
        ik_gp_terms_written product = {.count = 1};
        do {
            ik_gp_terms_written atom = {.count = 1};
            if (take(in, '('))
                IK_TRY(read_sum(in, depth + 1, &atom));
            else if (*in->at && strchr("0123456789.-", *in->at))
                IK_TRY(read_number(in, atom.outputscales));
            else
                IK_TRY(read_factor(in, &atom));
            IK_TRY(multiply_out(&product, &atom));
        } while (take(in, '*'));
        for (int t = 0; t < product.count; t++)
            IK_TRY(add_term(sum, product.members[t], product.outputscales[t]));
    } while (take(in, '+'));
    return take(in, depth ? ')' : '\0') ? IK_OK
                                        : expected(in, depth ? "'+', '*' or ')'" : "'+' or '*'");
}

ik_status ik_gp_parse_formula(ik_pool *pool, const char *text, const ik_gp_inputs *inputs,
                              ik_gp_formula *formula) {
    *formula = (ik_gp_formula){0};
    text = text ? text : ik_gp_kind_name(IK_GP_MATERN52);
    if (strnlen(text, LONGEST_FORMULA + 1) > LONGEST_FORMULA)
        return IK_FAIL(IK_ERR_ARGUMENT, "the kernel is over %d bytes long", LONGEST_FORMULA);
    reader in = {pool, text, inputs, formula, newlocale(LC_ALL_MASK, "C", NULL)};
    if (!in.plain)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory while reading the kernel");
    ik_status status = read_sum(&in, 0, &formula->terms);
    freelocale(in.plain);
    IK_TRY(status);
    return formula->factor_count
               ? IK_OK
               : IK_FAIL(IK_ERR_ARGUMENT, "the kernel '%.40s' has only numbers", text);
}
