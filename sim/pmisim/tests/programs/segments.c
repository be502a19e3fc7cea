/* Rank 0 announces two shared segments under one node attribute, as MPICH's ch4 did before 3.3, and
 * the others attach to each. With any argument, each segment has a key of its own. */
#include <assert.h>
#include <fcntl.h>
#include <pmi2.h>
#include <stdio.h>
#include <unistd.h>

/* A server may answer a fence at once, and then holds a get of an absent key in its place. */
static void barrier(const char *job)
{
    char value[PMI2_MAX_VALLEN];
    int length;

    assert(PMI2_KVS_Fence() == 0);
    PMI2_KVS_Get(job, PMI2_ID_NULL, "absent", value, sizeof value, &length);
}

int main(int argc, char **argv)
{
    char job[256], key[64] = "sharedFilename", name[PMI2_MAX_VALLEN];
    int spawned, size, rank, appnum, found;

    (void)argv;
    assert(PMI2_Init(&spawned, &size, &rank, &appnum) == 0);
    assert(PMI2_Job_GetId(job, sizeof job) == 0);
    for (int segment = 0; segment < 2; segment++) {
        if (argc > 1)
            snprintf(key, sizeof key, "sharedFilename-%d", segment);
        if (rank == 0) {
            snprintf(name, sizeof name, "segment-%d", segment);
            assert(creat(name, 0600) >= 0);
            assert(PMI2_Info_PutNodeAttr(key, name) == 0);
        } else {
            assert(PMI2_Info_GetNodeAttr(key, name, sizeof name, &found, 1) == 0);
        }
        int attached = open(name, O_RDWR) >= 0;
        assert(attached);
        barrier(job);
        if (rank == 0)
            unlink(name);
        barrier(job);
    }
    return PMI2_Finalize();
}
