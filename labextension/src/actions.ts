/** What the panel's buttons and the palette's commands do. A refusal is shown, never thrown. */
import { Dialog, Notification, showDialog } from '@jupyterlab/apputils';

import { IJob, Model } from './model';

export class Actions {
  constructor(private model: Model) {}

  /** With no kernel, the whole server. */
  park(kernel_id?: string): void {
    void this.post('park', { kernel_id });
  }

  resume(kernel_id?: string): void {
    void this.post('resume', { kernel_id });
  }

  toggleKeep(): void {
    const seconds = this.model.state?.claim?.kept_until ? 0 : 60 * this.model.settings.keepMinutes;
    void this.post('keep', { seconds });
  }

  async cancel(job: IJob): Promise<void> {
    const { button } = await showDialog({
      title: `Cancel job ${job.id}?`,
      body: job.name,
      buttons: [Dialog.cancelButton({ label: 'Leave it' }), Dialog.warnButton({ label: 'Cancel the job' })]
    });
    if (button.accept) {
      await this.post(`jobs/${job.id}/cancel`, {});
    }
  }

  private async post(route: string, body: object): Promise<void> {
    try {
      await this.model.request(route, body);
    } catch (error) {
      notify((error as Error).message, 'error');
    }
  }
}

/** JupyterLab shows a notification's text as text. */
export function notify(message: string, type: Notification.TypeOptions): string {
  return Notification.emit(message, type, { autoClose: 10000 });
}
