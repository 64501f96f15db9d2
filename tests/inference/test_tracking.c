/* Ids that stay with their objects from frame to frame, and the counts of lines and zones. */
#include "../support/devices.h"

#include <math.h>

static dn_detection object_at(float x, int class_id)
{
    return (dn_detection){.box = {x, .5f, .1f, .1f}, .score = .9f, .class_id = class_id};
}

static dn_tracker *tracker_with(dn_track_options options)
{
    dn_tracker *tracker;
    dn_error error;
    CHECK_OK(dn_tracker_new(&tracker, &options, &error));
    return tracker;
}

static const int *track(dn_tracker *tracker, const dn_detection *items, int count)
{
    const int *ids;
    dn_error error;
    CHECK_OK(dn_track(tracker, &(dn_detections){.items = items, .count = count}, &ids, &error));
    return ids;
}

static int id_of(dn_tracker *tracker, dn_detection item) { return track(tracker, &item, 1)[0]; }

static int id_at(dn_tracker *tracker, float x, int class_id) { return id_of(tracker, object_at(x, class_id)); }

TEST(objects_that_cross_keep_their_ids)
{
    dn_tracker *tracker = tracker_with((dn_track_options){0});
    for (int frame = 0; frame < 20; frame++) {
        float way = .04f * (float)frame;
        int first = frame % 2; /* the order of the detections must not matter */
        dn_detection items[2];
        items[first] = object_at(.1f + way, 0);
        items[!first] = object_at(.93f - way, 0);
        const int *ids = track(tracker, items, 2);
        CHECK(frame ? ids[first] == 1 && ids[!first] == 2 : !ids[0] && !ids[1]);
    }
    dn_tracker_free(tracker);
}

TEST(an_id_is_given_only_after_confirmation_and_a_false_alarm_uses_none)
{
    dn_tracker *tracker = tracker_with((dn_track_options){.confirmations = 3});
    for (int frame = 0; frame < 9; frame++)
        CHECK(frame % 3 == 2 ? !!track(tracker, NULL, 0) : !id_at(tracker, .2f, 0));
    for (int frame = 0; frame < 4; frame++)
        CHECK(id_at(tracker, .7f, 0) == (frame >= 2));
    dn_tracker_free(tracker);
}

TEST(a_low_score_continues_a_track_but_starts_none)
{
    dn_tracker *tracker = tracker_with((dn_track_options){.patience = 1});
    dn_detection faint = object_at(.5f, 0);
    faint.score = .12f;
    for (int frame = 0; frame < 5; frame++)
        CHECK(!id_of(tracker, faint));
    CHECK(!id_at(tracker, .5f, 0) && id_at(tracker, .5f, 0) == 1);
    for (int frame = 0; frame < 5; frame++)
        CHECK(id_of(tracker, faint) == 1);
    dn_tracker_free(tracker);
}

TEST(the_assignment_is_the_best_of_all_where_a_greedy_one_would_lose_a_track)
{
    dn_tracker *tracker = tracker_with((dn_track_options){.confirmations = 1});
    const dn_detection first[2] = {object_at(.5f, 0), object_at(.57f, 0)};
    const dn_detection next[2] = {object_at(.53f, 0), object_at(.46f, 0)};
    track(tracker, first, COUNT(first));
    const int *ids = track(tracker, next, COUNT(next));
    CHECK(ids[0] == 2 && ids[1] == 1);
    dn_tracker_free(tracker);
}

static double overlap_along_x(double a, double b) { return fmax(.1 - fabs(a - b), 0) / (.1 + fmin(fabs(a - b), .1)); }

/* The highest sum of squared IoUs with which tracks from `index` on can take the detections not in `taken`. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static double best_sum(const dn_detection *tracks, const dn_detection *found, int count, int index, int taken)
{
    if (index == count)
        return 0;
    double best = best_sum(tracks, found, count, index + 1, taken);
    for (int d = 0; d < count; d++) {
        double iou = overlap_along_x(tracks[index].box.x, found[d].box.x);
        if (!(taken >> d & 1) && iou > .2)
            best = fmax(best, iou * iou + best_sum(tracks, found, count, index + 1, taken | 1 << d));
    }
    return best;
}

TEST(the_assignment_equals_an_exhaustive_search)
{
    enum { count = 6 };
    for (uint64_t seed = 0, state = 1; seed < 200; seed++) {
        dn_tracker *tracker = tracker_with((dn_track_options){.confirmations = 1});
        dn_detection before[count], after[count];
        for (int i = 0; i < count; i++) {
            before[i] = object_at(random_between(&state, .3f, .6f), 0);
            after[i] = object_at(random_between(&state, .3f, .6f), 0);
        }
        track(tracker, before, count);
        const int *ids = track(tracker, after, count);
        double sum = 0;
        for (int d = 0; d < count; d++)
            sum += ids[d] <= count ? pow(overlap_along_x(before[ids[d] - 1].box.x, after[d].box.x), 2) : 0;
        CHECK_NEAR(sum, best_sum(before, after, count, 0, 0), 1e-4);
        dn_tracker_free(tracker);
    }
}

TEST(a_hidden_object_is_expected_along_its_way_while_patience_lasts)
{
    for (int hidden = 5; hidden <= 6; hidden++) {
        dn_tracker *tracker = tracker_with((dn_track_options){.patience = 5});
        for (int frame = 0; frame < 8; frame++)
            CHECK(id_at(tracker, .05f * (float)frame, 0) == (frame > 0));
        for (int frame = 0; frame < hidden; frame++)
            track(tracker, NULL, 0);
        CHECK(id_at(tracker, .05f * (float)(8 + hidden), 0) == (hidden == 5));
        dn_tracker_free(tracker);
    }
}

TEST(an_object_that_comes_out_beside_where_it_was_lost_keeps_its_id)
{
    for (int is_far = 0; is_far < 2; is_far++) {
        dn_tracker *tracker = tracker_with((dn_track_options){0});
        const dn_track_info *tracks;
        for (int frame = 0; frame < 11; frame++)
            CHECK(frame < 5 ? id_at(tracker, .3f, 0) == (frame > 0) : !!track(tracker, NULL, 0));
        float x = is_far ? .55f : .42f; /* neither box touches the old one */
        CHECK(!id_at(tracker, x, 0) && id_at(tracker, x, 0) == 1 + is_far);
        CHECK(dn_tracker_tracks(tracker, &tracks) == 1 + is_far && tracks[0].age == 12);
        dn_tracker_free(tracker);
    }
}

TEST(a_track_tells_its_age_and_velocity_and_its_end_once)
{
    dn_tracker *tracker = tracker_with((dn_track_options){.patience = 2});
    const dn_track_info *tracks;
    for (int frame = 0; frame < 20; frame++)
        id_at(tracker, .1f + .01f * (float)frame, 3);
    CHECK(dn_tracker_tracks(tracker, &tracks) == 1 && tracks->id == 1 && tracks->class_id == 3);
    CHECK(tracks->age == 19 && tracks->detection == 0 && !tracks->frames_unseen && !tracks->ended);
    CHECK_NEAR(tracks->velocity_x, .01, 2e-4);
    CHECK_NEAR(tracks->velocity_y, 0, 1e-6);
    for (int unseen = 1; unseen <= 3; unseen++) {
        track(tracker, NULL, 0);
        CHECK(dn_tracker_tracks(tracker, &tracks) == 1 && tracks->frames_unseen == unseen && tracks->detection == -1);
        CHECK(tracks->ended == (unseen == 3));
    }
    track(tracker, NULL, 0);
    CHECK(!dn_tracker_tracks(tracker, &tracks));
    dn_tracker_free(tracker);
}

TEST(another_class_or_another_place_is_another_object)
{
    dn_tracker *tracker = tracker_with((dn_track_options){.confirmations = 1});
    CHECK(id_at(tracker, .5f, 0) == 1);
    CHECK(id_at(tracker, .5f, 1) == 2);
    CHECK(id_at(tracker, .8f, 0) == 3);
    CHECK(id_at(tracker, .5f, 0) == 1);
    CHECK(id_at(tracker, NAN, 0) == 0);
    dn_tracker_free(tracker);
    CHECK(dn_tracker_new(&tracker, &(dn_track_options){.least_iou = 2}, NULL) == DN_ERROR_ARGUMENT && !tracker);
}

static void walk(dn_tracker *tracker, float from, float to, int class_id)
{
    for (int step = 0; step <= 40; step++)
        id_at(tracker, from + (to - from) * (float)step / 40, class_id);
}

static int counts_are(const dn_tracker *tracker, int region, int class_id, int in, int out, int inside)
{
    dn_counts counts;
    dn_tracker_counts(tracker, region, class_id, &counts);
    return counts.in == in && counts.out == out && counts.inside == inside;
}

TEST(a_line_counts_each_crossing_between_its_ends_by_direction_and_class)
{
    dn_tracker *tracker = tracker_with((dn_track_options){0});
    dn_error error;
    CHECK_OK(dn_tracker_add_region(tracker, (const float[]){.5f, 1, .5f, 0}, 2, &error));
    CHECK_OK(dn_tracker_add_region(tracker, (const float[]){.5f, .3f, .5f, 0}, 2, &error));
    walk(tracker, .2f, .8f, 0);
    CHECK(counts_are(tracker, 0, -1, 1, 0, 0));
    walk(tracker, .8f, .5f, 0);
    for (int frame = 0; frame < 50; frame++) /* jitter on the line */
        id_at(tracker, frame % 10 < 5 ? .494f : .506f, 0);
    walk(tracker, .5f, .2f, 0);
    walk(tracker, .8f, .2f, 1);
    CHECK(counts_are(tracker, 0, 0, 1, 1, 0) && counts_are(tracker, 0, 1, 0, 1, 0));
    CHECK(counts_are(tracker, 0, -1, 1, 2, 0) && counts_are(tracker, 1, -1, 0, 0, 0));
    CHECK(dn_tracker_add_region(tracker, (const float[]){320, 0, 320, 480}, 2, NULL) == DN_ERROR_ARGUMENT);
    dn_tracker_free(tracker);
}

TEST(a_concave_zone_counts_who_enters_leaves_and_is_inside)
{
    static const float letter_u[] = {.2f, .2f, .4f, .2f, .4f, .7f, .6f, .7f, .6f, .2f, .8f, .2f, .8f, .9f, .2f, .9f};
    dn_tracker *tracker = tracker_with((dn_track_options){.patience = 1});
    dn_error error;
    CHECK_OK(dn_tracker_add_region(tracker, letter_u, 8, &error));
    walk(tracker, .1f, .7f, 0);
    CHECK(counts_are(tracker, 0, -1, 2, 1, 1));
    track(tracker, NULL, 0);
    track(tracker, NULL, 0);
    CHECK(counts_are(tracker, 0, -1, 2, 2, 0));
    walk(tracker, .3f, .3f, 0); /* one that appears inside */
    CHECK(counts_are(tracker, 0, -1, 3, 2, 1));
    dn_tracker_free(tracker);
}
