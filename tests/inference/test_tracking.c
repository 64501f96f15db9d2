/* Ids that stay with their objects from frame to frame. */
#include "../support/harness.h"

static dn_detection object_at(float x, int class_id)
{
    return (dn_detection){.box = {x, .5f, .1f, .1f}, .score = .9f, .class_id = class_id};
}

static dn_tracker *tracker_of(int patience)
{
    dn_tracker *tracker;
    dn_error error;
    CHECK_OK(dn_tracker_new(&tracker, &(dn_track_options){.patience = patience}, &error));
    return tracker;
}

static const int *track(dn_tracker *tracker, const dn_detection *items, int count)
{
    const int *ids;
    dn_error error;
    CHECK_OK(dn_track(tracker, &(dn_detections){.items = items, .count = count}, &ids, &error));
    return ids;
}

static int id_at(dn_tracker *tracker, float x, int class_id)
{
    const dn_detection item = object_at(x, class_id);
    return track(tracker, &item, 1)[0];
}

TEST(objects_that_cross_keep_their_ids)
{
    dn_tracker *tracker = tracker_of(0);
    for (int frame = 0; frame < 20; frame++) {
        float way = .04f * (float)frame;
        int first = frame % 2; /* the order of the detections must not matter */
        dn_detection items[2];
        items[first] = object_at(.1f + way, 0);
        items[!first] = object_at(.93f - way, 0);
        const int *ids = track(tracker, items, 2);
        CHECK(ids[first] == 1 && ids[!first] == 2);
    }
    dn_tracker_free(tracker);
}

TEST(the_box_that_is_most_alike_keeps_the_id_whatever_its_score)
{
    dn_tracker *tracker = tracker_of(0);
    const dn_detection first[2] = {object_at(.5f, 0), object_at(.62f, 0)};
    const dn_detection next[3] = {object_at(.55f, 0), object_at(.45f, 0), object_at(.51f, 0)};
    track(tracker, first, COUNT(first));
    const int *ids = track(tracker, next, COUNT(next));
    CHECK(ids[0] == 2 && ids[1] == 3 && ids[2] == 1);
    dn_tracker_free(tracker);
}

TEST(a_hidden_object_is_expected_along_its_way_while_patience_lasts)
{
    for (int hidden = 5; hidden <= 6; hidden++) {
        dn_tracker *tracker = tracker_of(5);
        for (int frame = 0; frame < 4; frame++)
            CHECK(id_at(tracker, .05f * (float)frame, 0) == 1);
        for (int frame = 0; frame < hidden; frame++)
            track(tracker, NULL, 0);
        CHECK(id_at(tracker, .05f * (float)(4 + hidden), 0) == (hidden == 5 ? 1 : 2));
        dn_tracker_free(tracker);
    }
}

TEST(another_class_or_another_place_is_another_object)
{
    dn_tracker *tracker = tracker_of(0);
    CHECK(id_at(tracker, .5f, 0) == 1);
    CHECK(id_at(tracker, .5f, 1) == 2);
    CHECK(id_at(tracker, .8f, 0) == 3);
    CHECK(id_at(tracker, .5f, 0) == 1);
    dn_tracker_free(tracker);
    CHECK(dn_tracker_new(&tracker, &(dn_track_options){.least_iou = 2}, NULL) == DN_ERROR_ARGUMENT && !tracker);
}
