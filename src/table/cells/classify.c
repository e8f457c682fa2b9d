/* What kind of cell a text is. */
#include "table/cells/cells.h"

ik_cell_kind ik_cell_classify_with(const char *cell, const char *missing) {
    ik_span text = ik_trim(cell);
    ik_number number;
    ik_time time;
    if (ik_is_missing(text) || ik_is_marker(text, missing))
        return IK_CELL_MISSING;
    bool numeric = ik_read_any_number(text, IK_DECIMAL_POINT, &number);
    if (numeric && !ik_has_unit(&number))
        return IK_CELL_NUMBER;
    if (ik_date_orders(text)) /* such as 2024 May, which is also a number with a unit */
        return IK_CELL_DATE;
    return numeric ? IK_CELL_NUMBER : ik_read_time(text, &time) ? IK_CELL_TIME : IK_CELL_CATEGORY;
}

ik_cell_kind ik_cell_classify(const char *cell) {
    return ik_cell_classify_with(cell, NULL);
}
