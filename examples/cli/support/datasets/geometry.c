/* The upright box around a polygon, keypoints or a rotated box. */
#include <float.h>
#include <math.h>

#include "annotations.h"

const bounds no_bounds = {DBL_MAX, DBL_MAX, -DBL_MAX, -DBL_MAX};

int has_points(bounds b) { return b.left <= b.right; }

void add_point(bounds *b, double x, double y)
{
    *b = (bounds){fmin(b->left, x), fmin(b->top, y), fmax(b->right, x), fmax(b->bottom, y)};
}

bounds rotated_bounds(bounds b, double radians)
{
    double x = (b.left + b.right) / 2, y = (b.top + b.bottom) / 2, width = b.right - b.left, height = b.bottom - b.top;
    double across = (fabs(width * cos(radians)) + fabs(height * sin(radians))) / 2;
    double down = (fabs(width * sin(radians)) + fabs(height * cos(radians))) / 2;
    return (bounds){x - across, y - down, x + across, y + down};
}

dn_box upright_box(dn_box box, int orientation)
{
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8)
        box.x = 1 - box.x;
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7)
        box.y = 1 - box.y;
    return orientation > 4 ? (dn_box){box.y, box.x, box.height, box.width} : box;
}
