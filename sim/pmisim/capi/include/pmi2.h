/* PMI-2, as pmisim's library has it for one vendor model.
 *
 * Every call but one returns 0 or an error code. A pointer must be null or valid, and a buffer must
 * have the room that the call is told of. Strings end with a NUL. */
#ifndef PMISIM_PMI2_H
#define PMISIM_PMI2_H

@PMI_H@

#ifdef __cplusplus
extern "C" {
#endif

#define PMI2_MAX_KEYLEN @KEY_MAX@
#define PMI2_MAX_VALLEN @VALUE_MAX@
#define PMI2_MAX_ATTRVALUE @VALUE_MAX@
#define PMI2_ID_NULL (-1)

#define PMI2_SUCCESS 0
#define PMI2_FAIL (-1)
#define PMI2_ERR_INIT 1
#define PMI2_ERR_NOMEM 2
#define PMI2_ERR_INVALID_ARG 3
#define PMI2_ERR_INVALID_KEY 4
#define PMI2_ERR_INVALID_KEY_LENGTH 5
#define PMI2_ERR_INVALID_VAL 6
#define PMI2_ERR_INVALID_VAL_LENGTH 7
#define PMI2_ERR_INVALID_LENGTH 8
#define PMI2_ERR_INVALID_NUM_ARGS 9
#define PMI2_ERR_INVALID_ARGS 10
#define PMI2_ERR_INVALID_NUM_PARSED 11
#define PMI2_ERR_INVALID_KEYVALP 12
#define PMI2_ERR_INVALID_SIZE 13
#define PMI2_ERR_OTHER 14

typedef struct PMI2_keyval_t { const char *key; char *val; } PMI2_keyval_t;

@RECORD@

/* With no launcher, the process becomes a job of one. */
int PMI2_Init(int *spawned, int *size, int *rank, int *appnum);

/* 1 between init and finalize, and otherwise 0. */
int PMI2_Initialized(void);

int PMI2_Set_threaded(int threaded);
int PMI2_Finalize(void);

/* Ends the job, and does not return. */
int PMI2_Abort(int whole_job, const char *message);

int PMI2_Job_GetId(char *jobid, int room);
int PMI2_Job_GetRank(int *rank);
int PMI2_Info_GetSize(int *size);

/* Other ranks can count on a put after the next fence. A null `jobid` is the caller's job. A value
 * that does not fit is cut, and its length is given as a negative number. */
int PMI2_KVS_Put(const char *key, const char *value);
int PMI2_KVS_Fence(void);
int PMI2_KVS_Get(const char *jobid, int source, const char *key, char *value, int room, int *length);

int PMI2_Info_PutNodeAttr(const char *key, const char *value);
int PMI2_Info_GetNodeAttr(const char *key, char *value, int room, int *found, int wait);
int PMI2_Info_GetNodeAttrIntArray(const char *key, int *array, int room, int *length, int *found);
int PMI2_Info_GetJobAttr(const char *key, char *value, int room, int *found);
int PMI2_Info_GetJobAttrIntArray(const char *key, int *array, int room, int *length, int *found);

/* `info` is not read. */
int PMI2_Nameserv_publish(const char *service, const @INFO@ *info, const char *port);
int PMI2_Nameserv_lookup(const char *service, const @INFO@ *info, char *port, int room);
int PMI2_Nameserv_unpublish(const char *service, const @INFO@ *info);

/* `errors` has an item for each process, and the other arrays but `preput` one for each program. */
int PMI2_Job_Spawn(int count, const char *programs[], int argcs[], const char **argvs[],
                   const int sizes[], const int info_counts[], const @INFO@ *infos[],
                   int preput_count, const @PREPUT@preput[], char *jobid, int room, int errors[]);

typedef struct PMI2_Connect_comm {
    int (*read)(void *buffer, int room, void *context);
    int (*write)(const void *buffer, int length, void *context);
    void *ctx;
    int isMain;
} PMI2_Connect_comm_t;

/* `channel` is not read. */
int PMI2_Job_Connect(const char *jobid, PMI2_Connect_comm_t *channel);
int PMI2_Job_Disconnect(const char *jobid);

/* Gives each rank its place in a ring, and its two neighbours' values. */
int PMIX_Ring(const char *value, int *rank, int *size, char *left, char *right, int room);

#ifdef __cplusplus
}
#endif

#endif
